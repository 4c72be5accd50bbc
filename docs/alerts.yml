# Prometheus alert rules for gpu-hygiene's metrics. See metrics.md.
groups:
  - name: gpu-hygiene
    rules:
      - alert: GpuRunnerOutOfService
        expr: gpu_hygiene_lasting_fault == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Jobs on {{ $labels.instance }} will keep failing"
          description: "Run `gpu-hygiene status` there for the cause and the remedy."

      # This also fires where --min-gpus lets jobs go on without the GPU.
      - alert: GpuFaulty
        expr: max by (instance, gpu, uuid, reason) (gpu_hygiene_gpu_fit{reason=~"hardware|driver|stranded"}) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} is not fit ({{ $labels.reason }})"
          description: "Run `gpu-hygiene status` there for the cause and the remedy."

      # Only jobs and timers write the metrics. Lower this if you have a timer.
      - alert: GpuChecksStopped
        expr: time() - gpu_hygiene_last_run_timestamp_seconds > 3 * 86400
        labels:
          severity: warning
        annotations:
          summary: "No check has run on {{ $labels.instance }} for three days"
          description: "Check that its runners get jobs, and that they can write the metrics file."
