from .wire import dump_ledger as dump
from .wire import load_ledger as load

__all__ = ["dump", "load"]
