# For `promtool test rules`, which test_metrics.py runs.
rule_files: [../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a lasting fault pages until it is mended, and a brief one does not
    interval: 1m
    input_series:
      - {series: 'gpu_hygiene_lasting_fault{instance="a"}', values: 1x10 0x10}
      - {series: 'gpu_hygiene_lasting_fault{instance="b"}', values: 0x7 1x2 0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuRunnerOutOfService
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: Jobs on a will keep failing
              description: Run `gpu-hygiene status` there for the cause and the remedy.
      - {eval_time: 12m, alertname: GpuRunnerOutOfService, exp_alerts: []}

  - name: a faulty GPU warns until it is fit, and a busy one does not
    interval: 1m
    input_series:
      - {series: 'gpu_hygiene_gpu_fit{instance="a",gpu="0",uuid="A",reason="hardware"}', values: 0x20 stale}
      - {series: 'gpu_hygiene_gpu_fit{instance="a",gpu="1",uuid="B",reason="busy"}', values: 0x30}
      - {series: 'gpu_hygiene_gpu_fit{instance="a",gpu="2",uuid="C"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: GpuFaulty, exp_alerts: []}
      - eval_time: 20m
        alertname: GpuFaulty
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", uuid: A, reason: hardware, severity: warning}
            exp_annotations:
              summary: GPU 0 on a is not fit (hardware)
              description: Run `gpu-hygiene status` there for the cause and the remedy.
      - {eval_time: 22m, alertname: GpuFaulty, exp_alerts: []}

  - name: silence warns after three days
    interval: 1h
    input_series:
      - {series: 'gpu_hygiene_last_run_timestamp_seconds{instance="a"}', values: 0x80}
      - {series: 'gpu_hygiene_last_run_timestamp_seconds{instance="b"}', values: 0+3600x80}
    alert_rule_test:
      - {eval_time: 71h, alertname: GpuChecksStopped, exp_alerts: []}
      - eval_time: 73h
        alertname: GpuChecksStopped
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: No check has run on a for three days
              description: Check that its runners get jobs, and that they can write the metrics file.
