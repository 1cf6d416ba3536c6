"""The rules for one response. They do no I/O and read no clock.

They take a stream that `wire/shape` has made well-formed: each item is opened once, under an index of its own, and
ends at most once. Only a call's `status` may still be missing, and the writer adds it when it releases the call.

Each event of an attempt goes three steps:

    inspector   works out which item the event belongs to, and whether anything is wrong with that item
    buffer      holds the event until its item is known to be sound
    writer      gives it to the client, and keeps account of what the client has

The inspector, the buffer and the items belong to one attempt. The writer belongs to the turn, so it can fit the
events of several attempts into one response.

The inspector ends an attempt with a verdict (`verdict.py`). What follows a verdict is for `turn/` to decide. If there
is no retry, the `finisher` ends the response: it leaves out what is unsound, closes what is open, and adds the ending.
If the retry is to continue an answer, `resumption` takes the new message in place of the buffer.

An example. Upstream sends reasoning, a preamble and half a call, and then the connection breaks:

    reasoning       held, since reasoning is of no use without the item that follows it
    "I will look"   clean, so it leaves, and takes `response.created` and the reasoning with it
    half a call     held, since calls wait for the end of the response
    the break       the verdict is `BrokeOff`

Before the retry, the finisher closes the preamble, and the half call is thrown away with its buffer. The writer gives
the retry's events the first response's id and the next indexes, so the client sees one response with two preambles.

A call is *whole* when its item is done, its status is not `incomplete`, and a function's arguments are JSON, or are
empty with the status `completed`. Servers close a cut call with `{}`. So if a response was truncated or broke off, its
last call counts as whole only with the status `completed` and some arguments.

The proxy completes no cut JSON. An `async` call, or any call with `multi_agent`, leaves as soon as it is whole, since
the response may be waiting for it. A leak or a malformed call in a turn with effects is a final failure, so that the
client does not send the request again.
"""
