# Prometheus alert rules. They expect the switch and the agents to be scraped as the job "mlcc".
groups:
  - name: mlcc
    rules:
      - alert: MlccDaemonDown
        expr: up{job="mlcc"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer; its jobs run on under plain TCP."
      - alert: MlccHostInFallback
        expr: mlcc_host_fallback == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Host {{ $labels.host }} is not scheduled, or only in part; mlcc status says why."
      - alert: MlccAgentWithoutSwitch
        expr: mlcc_agent_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} reaches no switch."
      - alert: MlccLinkRateWrong
        expr: >-
          abs(ln(mlcc_link_rate_bytes_per_second / mlcc_link_given_rate_bytes_per_second)) > scalar(ln(vector(1.2)))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} is measured over 20% off its given rate."
      - alert: MlccUnsteeredTraffic
        expr: mlcc_link_unsteered_load_ratio > 0.1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Over a tenth of link {{ $labels.link }} is not steered; mlcc status names the senders."
      - alert: MlccPlanningErrors
        expr: increase(mlcc_switch_planning_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Planning failed for some jobs, which run plain TCP; see the switch's log.
      - alert: MlccWarnings
        expr: mlcc_switch_warnings > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: mlcc status shows warnings.
      - alert: MlccLeftPaused
        expr: mlcc_switch_paused == 1
        for: 12h
        labels: {severity: info}
        annotations:
          summary: All steering is still paused; see mlcc resume.
      - alert: MlccCostsTime
        expr: mlcc_saved_percent{bound="high"} < -1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: Steering has cost more time than it saved; see mlcc savings, and mlcc pause.
      - alert: MlccJobSlow
        expr: mlcc_job_slowdown_ratio > 1.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} takes over a quarter longer than it could; see mlcc why."
      - alert: MlccStraggler
        expr: mlcc_job_lost_ratio{cause="straggler"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} waits for host {{ $labels.host }}; see mlcc why."
      - alert: MlccPacketLoss
        expr: mlcc_job_lost_ratio{cause="loss"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} loses packets on link {{ $labels.link }}; see mlcc why."
      - alert: MlccJobHangs
        expr: mlcc_job_lost_ratio{cause="hang"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.name }} stands still; see mlcc why."
