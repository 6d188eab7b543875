"""Runs unmodified PyTorch models, training loops and optimizers on the engine."""

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('lazy.torch needs PyTorch: pip install ".[torch]"') from error

try:
    from torch.optim import optimizer as _optimizer

    from lazy.torch import dispatch as _dispatch  # noqa: F401
    from lazy.torch import optimizers as _optimizers  # noqa: F401
    from lazy.torch.moving import after_step, before_step, to_lazy, to_torch

    _optimizer.register_optimizer_step_pre_hook(before_step)
    _optimizer.register_optimizer_step_post_hook(after_step)
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"lazy.torch is tested with PyTorch 2.13, and {torch.__version__} lacks something that it "
        f"needs: {error}"
    ) from error

__all__ = ["to_lazy", "to_torch"]
