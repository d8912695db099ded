# Prometheus alert rules. Set metrics.listen in outboxd.conf, scrape it in a job named "outboxd", and list
# this file under rule_files. Instances that share a table all report its backlog, hence the max.
groups:
  - name: outboxd
    rules:
      - alert: OutboxdDown
        expr: up{job="outboxd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "outboxd on {{ $labels.instance }} does not answer"
          description: "Events wait unless another instance runs. Run: systemctl status outboxd"

      - alert: OutboxdEventsOverdue
        expr: max by (job, database) (outboxd_oldest_pending_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An event of {{ $labels.database }} has been pending for {{ $value | humanizeDuration }}"
          description: "Run: outboxctl status"

      - alert: OutboxdFault
        expr: outboxd_fault_age_seconds{kind!="event_held"} > 120
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.database $labels.instance }} has a lasting {{ $labels.kind }} fault"
          description: "For its cause and remedy, run: journalctl -x -u outboxd -p warning"

      - alert: OutboxdAggregatesHeld
        expr: max by (job, database) (outboxd_held_aggregates) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }} has held aggregates: {{ $value }}"
          description: "Their events wait behind one that Kafka did not take. Run: outboxctl held"

      - alert: OutboxdSlotLagging
        expr: max by (job, database) (outboxd_slot_lag_bytes) > 1024 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slot of {{ $labels.database }} pins {{ $value | humanize1024 }}B of WAL"
          description: "PostgreSQL's disk fills until the relay catches up. Run: outboxctl status"

      - alert: OutboxdPaused
        expr: max by (job, database) (outboxd_database_state{state="paused"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }} has been paused for half an hour"
          description: "Run: outboxctl resume"

      - alert: OutboxdReloadRefused
        expr: outboxd_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "outboxd on {{ $labels.instance }} refused its new configuration"
          description: "It runs on the old one, but would not start again. For the cause, run: outboxctl reload"
