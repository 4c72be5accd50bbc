name: GPU hygiene
description: Ends what earlier jobs left on the GPUs, then passes a clean runner or fails with the cause and the remedy.
author: the gpu-hygiene authors
branding:
  icon: cpu
  color: green

inputs:
  command:
    description: >-
      `run` cleans, then gates. `clean` only cleans, `preflight` only gates, and `status` only reports.
    default: run
  python:
    description: >-
      Python 3.9 or newer, as a path or a name on PATH. By default, python3 in /usr/local/bin or /usr/bin.
      A burn uses its PyTorch.
  github-token:
    description: >-
      A secret token that may manage this runner's labels, for `quarantine-label`. GITHUB_TOKEN may not.

  # The options have no `default:`, since it would mask a GPU_HYGIENE_<NAME> variable set by the job or the runner.
  # That of `hosts` and `hosts-file` is no value: it only tells an input that is left out from one that is empty.
  # Start of what scripts/options.py writes.
  scope:
    description: "End only what finished CI jobs left (stale), or people's and services' GPU work too (all). The default is stale."
  protect:
    description: "Never end a matching process or container, nor its descendants. Its memory does not count. This adds to GPU_HYGIENE_PROTECT."
  leftover:
    description: "Also judge matching processes and containers that hold no GPU, or whose title hides their environment. Only a leftover among them is ended."
  sudo:
    description: "Scan and signal as root, through `sudo -n`. Set it to `true` or `false`."
  after-job:
    description: "This job's work is over, so its own processes are leftovers, reported as leaks. Set it to `true` or `false`."
  dry-run:
    description: "Say what would be ended. Nothing is ended, awaited or exported, so a leftover on a GPU fails the gate. Set it to `true` or `false`."
  term-grace:
    description: "The longest wait after SIGTERM. The default is 3."
  kill-wait:
    description: "The longest wait after SIGKILL. The default is 5."
  wait-busy:
    description: "The longest wait for a spared process to free a GPU."
  dump:
    description: "Before ending processes, write their stacks and GPU use into this folder."
  remove-containers:
    description: "Also remove an ended job's container, running or stopped, to free its name. Its volumes stay. Set it to `true` or `false`."
  sweep-shm:
    description: "Also delete other generated files in /dev/shm that nobody uses. Set it to `true` or `false`."
  devices:
    description: "Select these GPUs, in place of the job's own: indices, ranges (0-3), MIG instances (0:1), UUIDs or their prefixes, renderD names, or all."
  exclude:
    description: "Leave out these GPUs, written the same way."
  if-no-gpu:
    description: "Whether to pass a machine with no GPU hardware. A dead driver fails either way. The default is fail."
  skip-check:
    description: "Turn a health check off."
  driver-timeout:
    description: "The longest wait for the driver to answer. Once it has hung, it is not asked again. The default is 90."
  release-timeout:
    description: "The longest wait for memory to come back, after a cleaning or a burn. Unless this is given, a cleaning's wait ends sooner when none does. The default is 120."
  max-used-mib:
    description: "The most memory in use on a fit GPU, not counting this job's own or protected processes. If no limit is given, it is 500 MiB."
  max-used-percent:
    description: "The same limit, as a share of the GPU's memory. If both limits are given, both apply."
  min-gpus:
    description: "Pass when N GPUs are fit, and export those as the job's mask. By default all must be fit."
  port:
    description: "Fail if this TCP port is taken. A leftover that listens on it is ended like one on a GPU."
  expect:
    description: "Fail the gate unless the machine is as the job needs: `driver>=570`, `gpus=8`, `model=H100`, `disk-free>=2TiB`."
  claim:
    description: "Take N fit GPUs that no running job has claimed, until this job ends, and export them as its mask. Wait for them for an hour, or for --wait-busy. With 0, take none, and fail on no busy GPU."
  env-file:
    description: "Write the mask from --claim or --min-gpus to this file, for a shell to load."
  probe:
    description: "Start CUDA (auto), also run a kernel on each idle GPU (full), or also test its memory and links (deep). Inside a job, auto runs the kernel where it has ended something. The default is auto."
  runner-dir:
    description: "A runner's folder. By default it is this job's runner's or, for hooks, the working folder."
  quarantine-label:
    description: "On a lasting fault, take this label off the runner."
  token-file:
    description: "A file with the GitHub token for that. Or set GPU_HYGIENE_GITHUB_TOKEN."
  webhook-file:
    description: "A file with the URL of a webhook that is told of lasting faults. Or set GPU_HYGIENE_WEBHOOK_URL."
  on-unhealthy:
    description: "On a lasting fault, run this in sh for the GPUs that nobody works on, and then check once more."
  on-fault:
    description: "On a lasting fault, run this in sh even under running jobs. It must harm no work, as a cordon or a drain."
  reset:
    description: "On a lasting fault that a reset can cure, reset that NVIDIA GPU if nobody works on it. Needs root or --sudo. Set it to `true` or `false`."
  on-unhealthy-timeout:
    description: "The longest wait for each of those commands, or for a reset. The default is 120."
  burn:
    description: "After the gate, burn the fit GPUs for this long."
  stagger-seconds:
    description: "Start each GPU this long after the one before. All end together."
  size-mb:
    description: "The memory to test. By default, or with 0, it is 95% of what is free, less 1 GiB."
  precision:
    description: "Burn in one of int8, fp4, fp8, bf16, fp16, tf32, fp32, fp64, or mixed for all in turns."
  precision-plan:
    description: "Burn in several of those, one after another. By default, in all that the GPU has."
  precision-plan-seconds:
    description: "The time for each entry of the plan, in place of the total. By default they get equal shares."
  min-tflops:
    description: "The least speed, as in `bf16=600 fp8=1100`, or one number for the fastest precision."
  all-reduce:
    description: "End the burn with a verified all-reduce across the GPUs. Set it to `true` or `false`."
  cpu:
    description: "Run the same worker and checks on the CPU instead, as a self-test. Set it to `true` or `false`."
  hosts:
    description: "Check these hosts over ssh, and not this one: user@host, gpu[01-64]."
    default: "(none)"
  hosts-file:
    description: "A file with more hosts, such as an MPI host file."
    default: "(none)"
  min-hosts:
    description: "Pass when N hosts are fit. By default all must be fit."
  fanout:
    description: "The most hosts at a time. The limit on open files may lower it. The default is 64."
  connect-timeout:
    description: "The longest wait for a host to accept the login. The default is 15."
  remote-python:
    description: "The Python to use on the hosts. The default is python3."
  warn-only:
    description: "Report, but exit 0, as when rolling the tool out. Leftovers are still ended. Set it to `true` or `false`."
  unfit-exit:
    description: "The exit status of a gate that fails, so that a CI system can retry the job on another runner. The default is 1."
  junit:
    description: "Write a JUnit XML report."
  json:
    description: "Write a JSON report."
  metrics:
    description: "Write a Prometheus textfile."
  no-history:
    description: "Add no record of this run to the history. Set it to `true` or `false`."
  full-details:
    description: "Show whole command lines, with known shapes of secrets masked, and other repositories' names. Set it to `true` or `false`."
  debug:
    description: "Also show each reading, each rule's answer for each holder, each signal, and a crash's traceback. Set it to `true` or `false`."
  # End of what scripts/options.py writes.

outputs:
  status:
    description: >-
      `clean`, `cleaned`, `degraded` or `failed`.
    value: ${{ steps.hygiene.outputs.status }}
  reason:
    description: >-
      Why a GPU is not fit: `busy`, `stranded`, `driver`, `hardware`, or empty.
    value: ${{ steps.hygiene.outputs.reason }}
  fault:
    description: >-
      With `after-job`, what faulted during the job: `hardware`, `application`, `none` or `unknown`.
    value: ${{ steps.hygiene.outputs.fault }}
  clean-gpus:
    description: >-
      The indices of the fit GPUs, such as `0,1,3`.
    value: ${{ steps.hygiene.outputs.clean-gpus }}
  visible-devices:
    description: >-
      The fit GPUs as a device mask, with UUIDs on NVIDIA.
    value: ${{ steps.hygiene.outputs.visible-devices }}
  killed:
    description: >-
      How many processes were ended.
    value: ${{ steps.hygiene.outputs.killed }}
  freed-mib:
    description: >-
      How much GPU memory came back, in MiB.
    value: ${{ steps.hygiene.outputs.freed-mib }}
  clean-hosts:
    description: >-
      With `hosts`, the fit ones, such as `gpu01,gpu03`.
    value: ${{ steps.hygiene.outputs.clean-hosts }}
  junit-path:
    description: >-
      The path of the JUnit report.
    value: ${{ steps.hygiene.outputs.junit-path }}
  json-path:
    description: >-
      The path of the JSON report.
    value: ${{ steps.hygiene.outputs.json-path }}

runs:
  using: composite
  steps:
    - id: hygiene
      shell: sh
      # Sourced, so that its `exec` replaces the one process that the runner signals on cancellation.
      run: . "$GITHUB_ACTION_PATH/action/start.sh"
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        # Start of what scripts/options.py writes.
        INPUT_SCOPE: ${{ inputs.scope }}
        INPUT_PROTECT: ${{ inputs.protect }}
        INPUT_LEFTOVER: ${{ inputs.leftover }}
        INPUT_SUDO: ${{ inputs.sudo }}
        INPUT_AFTER_JOB: ${{ inputs.after-job }}
        INPUT_DRY_RUN: ${{ inputs.dry-run }}
        INPUT_TERM_GRACE: ${{ inputs.term-grace }}
        INPUT_KILL_WAIT: ${{ inputs.kill-wait }}
        INPUT_WAIT_BUSY: ${{ inputs.wait-busy }}
        INPUT_DUMP: ${{ inputs.dump }}
        INPUT_REMOVE_CONTAINERS: ${{ inputs.remove-containers }}
        INPUT_SWEEP_SHM: ${{ inputs.sweep-shm }}
        INPUT_DEVICES: ${{ inputs.devices }}
        INPUT_EXCLUDE: ${{ inputs.exclude }}
        INPUT_IF_NO_GPU: ${{ inputs.if-no-gpu }}
        INPUT_SKIP_CHECK: ${{ inputs.skip-check }}
        INPUT_DRIVER_TIMEOUT: ${{ inputs.driver-timeout }}
        INPUT_RELEASE_TIMEOUT: ${{ inputs.release-timeout }}
        INPUT_MAX_USED_MIB: ${{ inputs.max-used-mib }}
        INPUT_MAX_USED_PERCENT: ${{ inputs.max-used-percent }}
        INPUT_MIN_GPUS: ${{ inputs.min-gpus }}
        INPUT_PORT: ${{ inputs.port }}
        INPUT_EXPECT: ${{ inputs.expect }}
        INPUT_CLAIM: ${{ inputs.claim }}
        INPUT_ENV_FILE: ${{ inputs.env-file }}
        INPUT_PROBE: ${{ inputs.probe }}
        INPUT_RUNNER_DIR: ${{ inputs.runner-dir }}
        INPUT_QUARANTINE_LABEL: ${{ inputs.quarantine-label }}
        INPUT_TOKEN_FILE: ${{ inputs.token-file }}
        INPUT_WEBHOOK_FILE: ${{ inputs.webhook-file }}
        INPUT_ON_UNHEALTHY: ${{ inputs.on-unhealthy }}
        INPUT_ON_FAULT: ${{ inputs.on-fault }}
        INPUT_RESET: ${{ inputs.reset }}
        INPUT_ON_UNHEALTHY_TIMEOUT: ${{ inputs.on-unhealthy-timeout }}
        INPUT_BURN: ${{ inputs.burn }}
        INPUT_STAGGER_SECONDS: ${{ inputs.stagger-seconds }}
        INPUT_SIZE_MB: ${{ inputs.size-mb }}
        INPUT_PRECISION: ${{ inputs.precision }}
        INPUT_PRECISION_PLAN: ${{ inputs.precision-plan }}
        INPUT_PRECISION_PLAN_SECONDS: ${{ inputs.precision-plan-seconds }}
        INPUT_MIN_TFLOPS: ${{ inputs.min-tflops }}
        INPUT_ALL_REDUCE: ${{ inputs.all-reduce }}
        INPUT_CPU: ${{ inputs.cpu }}
        INPUT_HOSTS: ${{ inputs.hosts }}
        INPUT_HOSTS_FILE: ${{ inputs.hosts-file }}
        INPUT_MIN_HOSTS: ${{ inputs.min-hosts }}
        INPUT_FANOUT: ${{ inputs.fanout }}
        INPUT_CONNECT_TIMEOUT: ${{ inputs.connect-timeout }}
        INPUT_REMOTE_PYTHON: ${{ inputs.remote-python }}
        INPUT_WARN_ONLY: ${{ inputs.warn-only }}
        INPUT_UNFIT_EXIT: ${{ inputs.unfit-exit }}
        INPUT_JUNIT: ${{ inputs.junit }}
        INPUT_JSON: ${{ inputs.json }}
        INPUT_METRICS: ${{ inputs.metrics }}
        INPUT_NO_HISTORY: ${{ inputs.no-history }}
        INPUT_FULL_DETAILS: ${{ inputs.full-details }}
        INPUT_DEBUG: ${{ inputs.debug }}
        # End of what scripts/options.py writes.
