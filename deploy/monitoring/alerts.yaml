# Prometheus alert rules. Name this file under `rule_files`, and scrape the servers as the job "talkwire".
groups:
  - name: talkwire
    rules:
      - alert: TalkwireDown
        expr: up{job="talkwire"} == 0 or talkwire_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.engine }} cannot be reached, or cannot speak."
      - alert: TalkwireEngineRestarted
        expr: increase(talkwire_engine_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The engine of {{ $labels.instance }} {{ $labels.engine }} died or hung, and was started again. See its log."
      - alert: TalkwireTurnsFail
        expr: >-
          sum by (instance) (rate(talkwire_turns_total{outcome="error"}[5m]))
          / sum by (instance) (rate(talkwire_turns_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 2% of turns on {{ $labels.instance }} end in an error."
      - alert: TalkwireFull
        expr: sum by (instance) (rate(talkwire_refusals_total{code="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing turns for lack of room. Add a replica."
      - alert: TalkwireListenersStall
        expr: >-
          sum by (instance) (rate(talkwire_stalls_total[5m]))
          / sum by (instance) (rate(talkwire_turns_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Listeners on {{ $labels.instance }} run out of audio more than once in 100 turns."
      - alert: TalkwireSlowFirstAudio
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(talkwire_ttfp_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One turn in 20 on {{ $labels.instance }} waits over 0.5 s for its first audio."
