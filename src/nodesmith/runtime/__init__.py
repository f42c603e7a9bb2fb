"""What runs controllers: cache, work queue, status writer and leadership.

A controller declares its subject, inputs and outputs. The cache watches those kinds, and the
operator's RBAC is derived from them.

- Reads are subscriptions. Whatever a pass read or wrote wakes that subject when it changes, so
  there are no mapping functions to get wrong. A read through `input` ignores the object's status
  and is recorded in `status.inputs`.
- Secrets and ConfigMaps are fetched on demand. One watch carries only their metadata.
- Writes go through the cache. An applied object carries a hash of what was applied, so a pass, or a
  restart, can tell without a request that there is nothing to send.
- A pass sees its own writes. Replies enter the cache ahead of the watch. After a lost reply, or a
  listing that lacks one of those writes, the object is read again.
- A listing is believed, even if it is older. Each store lists again when its history goes back.
- A deletion reads only policies. A `FinalizingController` gets a `Deleted` in place of its subject,
  so an invalid spec cannot keep a finalizer in place.
- The queue has three lanes. An edit that wakes few objects goes ahead of observations, and both go
  ahead of start-up and of changes that reach many. While an edit is due, those get only a quarter
  of the workers. So one pool's edit does not wait behind a CA that a thousand share.
- A pass over a fleet visits only what changed, through `Pass.changes` or `Pass.census`.

A local store imports a controller only once an object of its kind exists.
`processes/controllers.py` has the table.

Slow work goes through one of three calls:

- `threads.in_thread`: One blocking call. Threads are not rationed, so a call that hangs holds up no
  other. SQLite uses it for each write, which may wait for the disk.
- `runtime.jobs.Jobs`: Work that outlives a pass, such as an import. It starts over when its inputs
  change, and wakes its object when it ends.
- `reader.job`: Work whose result the pass needs, such as a host change, a handshake or a Talos
  merge. If it takes over half a second, the pass ends and a later one gets the result. In a command
  it is a plain call.
"""
