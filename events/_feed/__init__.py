"""The feed: events kept in a store, for followers in other processes.

A store holds one log of *batches*. A batch is up to 32 events of one origin, as a JSON array, and its
*position* is the number of events that the log has ever taken, its own included. So whoever goes from one
batch to the next can count what retention removed between them.

A *recorder* numbers a bus's events and appends them. The store remembers the last number of each origin,
which makes a repeated write harmless, and shows a store that has lost writes. A recorder that falls silent
without having closed is taken for dead.

A *follower* is one member of a name. The name has a cursor in the log, and a *claim* on each batch that
was handed out and is not wholly acknowledged: who holds it, and a bit for each acknowledged event. The
claims of a member that left or fell silent go to the others before anything new does. A newcomer takes
nothing until each holder has been heard from or has lapsed, so a restart keeps the order too.

Every gap is itself stored, as a batch of one ``Lagged``, so it has an id and is delivered until it is
acknowledged. What all have lost goes into the log; what retention took from one name is a claim of its own.

A *history* reads the log under no name, and leaves no trace in it.

Each of these three has a thread and a connection, so a busy event loop is not taken for a death.
"""
