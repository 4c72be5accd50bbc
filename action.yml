name: GPU hygiene
description: Ends what earlier jobs left on the GPUs, then passes a clean runner or fails with the cause and the remedy.
author: the gpu-hygiene authors
branding:
  icon: cpu
  color: green

inputs:
  command:
    description: >-
      `run` cleans, then gates. `clean` only cleans, `preflight` only gates, and `status` only looks.
    default: run
  python:
    description: >-
      Python 3.9 or newer, as a path or a name on PATH. By default, python3 in /usr/local/bin or /usr/bin.
      A burn uses its PyTorch.
  github-token:
    description: >-
      A secret token that may manage this runner's labels, for `quarantine-label`. GITHUB_TOKEN may not.

  # The options have no `default:`, since it would mask a GPU_HYGIENE_<NAME> variable set by the job or the runner.
  scope:
    description: >-
      What may be ended. `stale` (the default): what finished CI jobs left. `all`: also people's and services' processes.
  protect:
    description: >-
      Never end a process whose command line matches, nor its descendants. Regular expressions, parted by commas or lines.
  leftover:
    description: >-
      Also judge matching processes and containers that hold no GPU, or whose title hides their environment.
  after-job:
    description: >-
      `true` when this job's work is over: its own processes are then leftovers, reported as its leaks.
  dry-run:
    description: >-
      `true` to say what would be ended, and end nothing.
  term-grace:
    description: >-
      Seconds, at most, to wait after SIGTERM. Default 3.
  kill-wait:
    description: >-
      Seconds, at most, to wait after SIGKILL. Default 5.
  release-timeout:
    description: >-
      Seconds, at most, for GPU memory to come back. Default 120.
  wait-busy:
    description: >-
      Seconds, at most, for a spared process to free a GPU. Default 0.
  driver-timeout:
    description: >-
      Seconds, at most, for the driver to answer. Default 90.
  max-used-mib:
    description: >-
      Memory that others may hold on a fit GPU, in MiB. Default 500.
  max-used-percent:
    description: >-
      Memory that others may hold on a fit GPU, as a percentage of its total.
  min-gpus:
    description: >-
      Pass when this many GPUs are fit, and limit later steps to the fit ones. By default all must be fit.
  if-no-gpu:
    description: >-
      On a machine with no GPU hardware, `fail` (the default) or `skip`. A dead driver fails either way.
  warn-only:
    description: >-
      `true` to report, but never fail the step for an unfit runner.
  devices:
    description: >-
      The GPUs to look after, as indices, UUIDs or renderD names. By default, those visible to the job.
  exclude:
    description: >-
      GPUs to leave alone, written as for `devices`.
  remove-containers:
    description: >-
      `true` to also remove an ended job's container, which frees its name. Volumes stay.
  sudo:
    description: >-
      `true` to look and signal as root, through `sudo -n`.
  sweep-shm:
    description: >-
      `true` to also delete other generated files in /dev/shm that nobody uses.
  port:
    description: >-
      TCP ports that must be free. A leftover that listens on one is ended.
  skip-check:
    description: >-
      Health checks to turn off, by name.
  runner-dir:
    description: >-
      The runner's folder, for quarantine. By default, that of the runner which has this job.
  quarantine-label:
    description: >-
      On a fault that the next job would meet too, take this label off the runner. Needs a token.
  token-file:
    description: >-
      A file with the token for `quarantine-label`.
  webhook-file:
    description: >-
      A file with the URL of a Slack-compatible webhook, which is told of such faults.
  on-unhealthy:
    description: >-
      A shell command to run on such a fault, before one more look.
  on-unhealthy-timeout:
    description: >-
      Seconds, at most, for that command. Default 120.
  metrics:
    description: >-
      Where to write a Prometheus textfile.
  burn:
    description: >-
      Seconds for which to burn the fit GPUs after the gate. Needs PyTorch in the Python that `python` names.
  cpu:
    description: >-
      `true` to burn the CPU instead, as a self-test.
  stagger-seconds:
    description: >-
      Start each GPU this long after the one before. All end together.
  size-mb:
    description: >-
      MiB of memory to test in the burn. By default, 95% of what is free, less a reserve.
  precision:
    description: >-
      Burn in this precision alone.
  precision-plan:
    description: >-
      Burn in these precisions, in turn. By default, all that a GPU has.
  precision-plan-seconds:
    description: >-
      Seconds for each entry of `precision-plan`. By default, equal shares.
  min-tflops:
    description: >-
      The least speed in the burn: as `bf16=600`, or a number for the fastest precision.
  all-reduce:
    description: >-
      `true` to end the burn with a verified all-reduce across the GPUs.
  hosts:
    description: >-
      Check these hosts over ssh, and not this one. Names, user@host, and ranges like `gpu[01-64]`.
  hosts-file:
    description: >-
      A file with more hosts, such as an MPI host file.
  min-hosts:
    description: >-
      Pass when this many hosts are fit. By default all must be.
  fanout:
    description: >-
      Hosts to visit at a time. Default 64.
  connect-timeout:
    description: >-
      Seconds, at most, for a host to let us in. Default 15.
  remote-python:
    description: >-
      The Python to use on those hosts. Default `python3`.
  junit:
    description: >-
      Where to write the JUnit report. By default, a new file in the runner's temp folder.
  json:
    description: >-
      Where to write the JSON report. By default, a new file in the runner's temp folder.
  full-details:
    description: >-
      `true` to show whole command lines and other repositories' names. Known secret shapes stay masked.

outputs:
  status:
    description: >-
      `clean`, `cleaned`, `degraded` or `failed`.
    value: ${{ steps.hygiene.outputs.status }}
  reason:
    description: >-
      Why a GPU is not fit: `busy`, `stranded`, `driver`, `hardware`, or empty.
    value: ${{ steps.hygiene.outputs.reason }}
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
        INPUT_SCOPE: ${{ inputs.scope }}
        INPUT_PROTECT: ${{ inputs.protect }}
        INPUT_LEFTOVER: ${{ inputs.leftover }}
        INPUT_AFTER_JOB: ${{ inputs.after-job }}
        INPUT_DRY_RUN: ${{ inputs.dry-run }}
        INPUT_TERM_GRACE: ${{ inputs.term-grace }}
        INPUT_KILL_WAIT: ${{ inputs.kill-wait }}
        INPUT_RELEASE_TIMEOUT: ${{ inputs.release-timeout }}
        INPUT_WAIT_BUSY: ${{ inputs.wait-busy }}
        INPUT_DRIVER_TIMEOUT: ${{ inputs.driver-timeout }}
        INPUT_MAX_USED_MIB: ${{ inputs.max-used-mib }}
        INPUT_MAX_USED_PERCENT: ${{ inputs.max-used-percent }}
        INPUT_MIN_GPUS: ${{ inputs.min-gpus }}
        INPUT_IF_NO_GPU: ${{ inputs.if-no-gpu }}
        INPUT_WARN_ONLY: ${{ inputs.warn-only }}
        INPUT_DEVICES: ${{ inputs.devices }}
        INPUT_EXCLUDE: ${{ inputs.exclude }}
        INPUT_REMOVE_CONTAINERS: ${{ inputs.remove-containers }}
        INPUT_SUDO: ${{ inputs.sudo }}
        INPUT_SWEEP_SHM: ${{ inputs.sweep-shm }}
        INPUT_PORT: ${{ inputs.port }}
        INPUT_SKIP_CHECK: ${{ inputs.skip-check }}
        INPUT_RUNNER_DIR: ${{ inputs.runner-dir }}
        INPUT_QUARANTINE_LABEL: ${{ inputs.quarantine-label }}
        INPUT_TOKEN_FILE: ${{ inputs.token-file }}
        INPUT_WEBHOOK_FILE: ${{ inputs.webhook-file }}
        INPUT_ON_UNHEALTHY: ${{ inputs.on-unhealthy }}
        INPUT_ON_UNHEALTHY_TIMEOUT: ${{ inputs.on-unhealthy-timeout }}
        INPUT_METRICS: ${{ inputs.metrics }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_BURN: ${{ inputs.burn }}
        INPUT_CPU: ${{ inputs.cpu }}
        INPUT_STAGGER_SECONDS: ${{ inputs.stagger-seconds }}
        INPUT_SIZE_MB: ${{ inputs.size-mb }}
        INPUT_PRECISION: ${{ inputs.precision }}
        INPUT_PRECISION_PLAN: ${{ inputs.precision-plan }}
        INPUT_PRECISION_PLAN_SECONDS: ${{ inputs.precision-plan-seconds }}
        INPUT_MIN_TFLOPS: ${{ inputs.min-tflops }}
        INPUT_ALL_REDUCE: ${{ inputs.all-reduce }}
        INPUT_HOSTS: ${{ inputs.hosts }}
        INPUT_HOSTS_FILE: ${{ inputs.hosts-file }}
        INPUT_MIN_HOSTS: ${{ inputs.min-hosts }}
        INPUT_FANOUT: ${{ inputs.fanout }}
        INPUT_CONNECT_TIMEOUT: ${{ inputs.connect-timeout }}
        INPUT_REMOTE_PYTHON: ${{ inputs.remote-python }}
        INPUT_JUNIT: ${{ inputs.junit }}
        INPUT_JSON: ${{ inputs.json }}
        INPUT_FULL_DETAILS: ${{ inputs.full-details }}
