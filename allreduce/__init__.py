"""Collectives on numpy arrays over a tree of TCP links. Usable on its own: see `Coordinator` and `join`."""

from terafit.allreduce.collectives import TreeCommunicator
from terafit.allreduce.coordinator import Coordinator, join
from terafit.allreduce.errors import AllreduceError, LinkError, ProtocolError

__all__ = ["AllreduceError", "Coordinator", "LinkError", "ProtocolError", "TreeCommunicator", "join"]
