# A route that makes one incident one page. Put your own receivers in place of these two.
route:
  receiver: chat
  # The alarms of the whole stream and of its segments that blame one column are one incident.
  group_by: [monitor, column]
  group_wait: 30s
  repeat_interval: 12h
  routes:
    - matchers: [severity="critical"]
      receiver: pager

inhibit_rules:
  # A segment that joins an incident of the whole stream later does not page again.
  - source_matchers: [severity="critical", kind=~"shift|slow_drift", segment=""]
    target_matchers: [kind=~"shift|slow_drift|class_mix", segment!=""]
    equal: [monitor, column]
  - source_matchers: [severity="critical", kind=~"invalid|silence", segment=""]
    target_matchers: [segment!=""]
    equal: [monitor, kind]
  - source_matchers: [severity="critical", column!=""]
    target_matchers: [severity="warning"]
    equal: [monitor, column]

receivers:
  - name: pager
    webhook_configs: [{url: "http://127.0.0.1:5001/pager"}]
  - name: chat
    webhook_configs: [{url: "http://127.0.0.1:5001/chat"}]
