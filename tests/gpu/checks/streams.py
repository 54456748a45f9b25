"""Memory that several streams use."""

import torch
from common import filled, holds


def check_record_stream():
    source, target, other = filled(1), filled(0), filled(2)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        target.copy_(source)
    source.record_stream(side)
    del source
    overwritten = [other.clone() for _ in range(4)]
    torch.cuda.synchronize()
    assert holds(target, 1)
    assert all(holds(tensor, 2) for tensor in overwritten)
