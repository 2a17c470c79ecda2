from .stored import restore_network as restore_network
