# Prometheus rules for Drover's masters and workers. docs/alerts.md has the runbooks.
groups:
  - name: drover
    rules:
      - alert: DroverJobsStuck
        expr: drover_jobs{state="stuck"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Stuck jobs in queue {{ $labels.queue }}: {{ $value }}."
          runbook: docs/alerts.md#droverjobsstuck

      # Jobs that are killed once stuck are gone too soon for the rule above.
      - alert: DroverJobsKeepGettingStuck
        expr: increase(drover_jobs_stuck_total[30m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.instance }} got stuck 5 times or more in 30 minutes."
          runbook: docs/alerts.md#droverjobskeepgettingstuck

      # A job in a busy loop makes progress, so it is never stuck.
      - alert: DroverJobsOverdue
        expr: drover_jobs_overdue > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs at {{ $labels.instance }} that run far longer than their kind: {{ $value }}."
          runbook: docs/alerts.md#droverjobsoverdue

      - alert: DroverJobsOutOfMemory
        expr: increase(drover_jobs_out_of_memory_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.instance }} ran out of memory 3 times or more in 30 minutes."
          runbook: docs/alerts.md#droverjobsoutofmemory

      - alert: DroverLimboNearCap
        expr: drover_limbo_threads / (drover_limbo_capacity > 0) >= 0.8
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Limbo on {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          runbook: docs/alerts.md#droverlimbonearcap

      - alert: DroverResourceQuarantined
        expr: drover_resources_quarantined > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Resources under quarantine at {{ $labels.instance }}: {{ $value }}."
          runbook: docs/alerts.md#droverresourcequarantined

      - alert: DroverWorkerLost
        expr: increase(drover_workers_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost a worker in the last 15 minutes."
          runbook: docs/alerts.md#droverworkerlost

      - alert: DroverWorkerDisconnected
        expr: drover_masters{state="disconnected"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} cannot join a master."
          runbook: docs/alerts.md#droverworkerdisconnected

      - alert: DroverFeedTroubled
        expr: drover_feeds_troubled > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Watched folders or schedules in trouble at {{ $labels.instance }}: {{ $value }}."
          runbook: docs/alerts.md#droverfeedtroubled

      # The second half leaves out jobs that are not yet due, and a burst that is soon worked off.
      - alert: DroverBacklogGrowing
        expr: |
          sum without (queue, state) (delta(drover_jobs{state="accepted"}[15m])) > 0
          and drover_oldest_waiting_seconds > 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.instance }} keeps growing, and jobs wait over 10 minutes."
          runbook: docs/alerts.md#droverbackloggrowing

      - alert: DroverWatchdogSilent
        expr: timestamp(drover_watchdog_last_tick_timestamp_seconds) - drover_watchdog_last_tick_timestamp_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The watchdog of {{ $labels.instance }} has stopped, so hangs go unnoticed."
          runbook: docs/alerts.md#droverwatchdogsilent

      - alert: DroverStoreFailing
        expr: increase(drover_commit_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has failed to write to its store."
          runbook: docs/alerts.md#droverstorefailing

      - alert: DroverStoreUnhealthy
        expr: drover_store_healthy == 0
        for: 15s # Longer than a failover takes.
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} hangs, fails or cannot be reached."
          runbook: docs/alerts.md#droverstoreunhealthy

      - alert: DroverStoreFull
        expr: drover_store_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses new jobs, as its disk is full."
          runbook: docs/alerts.md#droverstorefull

      - alert: DroverNoLeader
        expr: max by (job, namespace) (drover_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica of the scrape job {{ $labels.job }} leads."
          runbook: docs/alerts.md#drovernoleader

      # Only masters export drover_leader. Not by instance, as a new pod has a new address.
      - alert: DroverMasterDown
        expr: |
          group by (job, namespace) (last_over_time(drover_leader[6h]))
          unless group by (job, namespace) (drover_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No master of the scrape job {{ $labels.job }} answers."
          runbook: docs/alerts.md#drovermasterdown
