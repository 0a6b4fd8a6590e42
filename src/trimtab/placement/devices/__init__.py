"""Dynamic resource allocation: which devices a pod's claims can have, and on which nodes."""
