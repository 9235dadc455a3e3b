def add_new_names():
    """Those that the tests use, and torch 2.11 lacks."""
    import torch.distributed as dist
    import torch.distributed._functional_collectives as functional

    for module, suffix in (dist, "into_tensor"), (functional, "tensor"):
        vars(module).setdefault("all_gather_single", getattr(module, f"all_gather_{suffix}"))
        vars(module).setdefault("reduce_scatter_single", module.reduce_scatter_tensor)
