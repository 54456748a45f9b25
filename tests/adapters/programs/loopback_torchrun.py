"""torchrun, which by itself would listen on every interface, on loopback only.

Its store is multi-tenant, so it joins the one that this process already serves on that port.
"""

import os
import socket
import sys

import torch.distributed.run

listener = socket.create_server(("127.0.0.1", 0))
host, port = listener.getsockname()
store = torch.distributed.TCPStore(
    host, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.run.main([f"--master-addr={host}", f"--master-port={port}", *sys.argv[1:]])
