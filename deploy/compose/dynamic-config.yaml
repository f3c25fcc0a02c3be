# The first two only cut latency: Jingwei is correct without them.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 2000
# Otherwise a run that parks within a second of its start hears no signal until that second is over.
history.workflowIdReuseMinimalInterval:
  - value: 0s
# Temporal would otherwise report its version to its makers.
frontend.enableServerVersionCheck:
  - value: false
# The widest ID that its PostgreSQL tables hold.
limit.maxIDLength:
  - value: 255
