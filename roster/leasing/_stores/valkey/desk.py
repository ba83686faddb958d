from .store import ValkeyStore as ValkeyDesk

__all__ = ["ValkeyDesk"]
