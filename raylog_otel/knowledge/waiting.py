"""What Ray says of an actor, a replica or a node that has been asked for and has not come."""

import re

from raylog_otel.knowledge import messages

ACTOR_ASKED = "Creating actor"
# The second is how Ray 2.44 words the first. The third also ends a request that was cancelled.
ACTOR_SETTLED = (messages.ACTOR_PLACED, "Start creating actor", "Finished creating actor")
ACTOR_WORDS = "reating actor"  # In all of these but ACTOR_PLACED.

AUTOSCALER_EVENTS, NODES_ASKED = "event_AUTOSCALER.log", "Adding "  # 1 node(s) of type gpu.

# Serve's controller repeats it every 30 s.
REPLICAS_WORDS, REPLICA_STARTED = "to be scheduled", "started successfully"
REPLICAS_WAIT = re.compile(
    r"Deployment '(?P<deployment>[^']{1,300})' in application '(?P<application>[^']{1,300})' has "
    r"\d+ replicas? that ha\w+ taken more than .{1,20} to be scheduled\..{0,600}? Resources "
    r"required for each replica: (?P<resources>\[[^\]]{0,2000}\]|\{[^}]{0,2000}\})"
)
