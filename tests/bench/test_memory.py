import torch

import bench_memory


def test_the_count_follows_storages_and_forgets_freed_ones():
    with bench_memory.PeakBytes() as counted:
        for _ in range(3):
            first = torch.empty(1000, device="meta")
            second = (first + 1).view(10, 100)
            del first, second
    assert counted.peak == 8000


def test_more_images_and_wider_numbers_take_more_memory():
    (row,) = bench_memory.main(["Demo/cascade_small.yaml"])
    assert row["fp32, batch"] > row["fp32, one"] > row["mixed, one"] > 0
