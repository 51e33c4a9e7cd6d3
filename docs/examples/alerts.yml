# Prometheus alert rules. They assume one gateway or cluster, scraped as the job "trioclaw".
groups:
  - name: trioclaw
    rules:
      - alert: TrioclawTakesNoInput
        expr: up{job="trioclaw"} == 0 or trioclaw_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down or takes no input. See its /readyz and its log."
      - alert: TrioclawAgentDown
        expr: max by (agent) (trioclaw_agent_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent {{ $labels.agent }} runs nowhere, or its store is damaged. Run: trioclaw status"
      - alert: TrioclawChannelDown
        expr: min by (channel, account) (trioclaw_channel_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.channel }}/{{ $labels.account }} does not work. Run: trioclaw status"
      - alert: TrioclawModelFailing
        expr: min by (provider, model) (trioclaw_model_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The last call of {{ $labels.provider }}/{{ $labels.model }} failed. Run: trioclaw models test"
      - alert: TrioclawMcpServerDown
        expr: min by (server) (trioclaw_mcp_server_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The MCP server {{ $labels.server }} cannot be reached."
      - alert: TrioclawMessageWaits
        expr: trioclaw_oldest_input_seconds > 900 or trioclaw_oldest_reply_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message or a reply of {{ $labels.agent }} has waited over 15 minutes. Run: trioclaw status"
      - alert: TrioclawNewDeadLetters
        # By agent, so that an agent's move to another node is no rise.
        expr: max by (agent) (trioclaw_dead_letters) > min by (agent) (min_over_time(trioclaw_dead_letters[1h]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has given up a reply. Run: trioclaw deliveries list"
      - alert: TrioclawRowsSetAside
        expr: trioclaw_set_aside_rows > 0
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.agent }} had unreadable rows. Run: trioclaw doctor"
      - alert: TrioclawConfigRefused
        expr: trioclaw_config_refused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused an edit of its config, and may not restart. Run: trioclaw status"
