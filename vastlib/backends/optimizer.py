"""Adam with gradient clipping, separately for each seed of a batch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam:
    """Torch's fused Adam for one group of `parameters`, whose leading `seed_shape` is () or (seeds,).

    It calls the functional form, because constructing `torch.optim.Adam` imports the compiler, which takes a second.
    """

    def __init__(
        self, parameters: Sequence[Tensor], seed_shape: tuple[int, ...], learning_rate: float, max_norm: float
    ) -> None:
        self.parameters, self.seed_shape = list(parameters), seed_shape
        self.learning_rate, self.max_norm = learning_rate, max_norm
        for parameter in parameters:
            parameter.data = parameter.data.contiguous()  # the fused kernels pair entries by their memory offset
        self.means, self.squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
        self.step_counts = [torch.zeros((), device=parameter.device) for parameter in parameters]

    def step(self, loss: Tensor, rate_scale: Tensor | None = None) -> None:
        """Descend `loss` (*seed_shape). `rate_scale` multiplies the learning rate, and is equal for all seeds."""
        total = loss.sum() if self.seed_shape else loss
        self.apply_gradients(torch.autograd.grad(total, self.parameters, allow_unused=True), rate_scale)

    def compute_clip_scales(self, norms: Any) -> Any:
        """Return the factors by which `torch.nn.utils.clip_grad_norm_` scales gradients of these `norms`."""
        return (self.max_norm / (norms + 1e-6)).clip(max=1)

    @torch.no_grad()
    def apply_gradients(self, gradients: Sequence[Tensor | None], rate_scale: Tensor | None) -> None:
        dense = [torch.zeros_like(p) if g is None else g.contiguous() for p, g in zip(self.parameters, gradients)]
        if self.max_norm < math.inf:
            rows = [gradient.view(*self.seed_shape, -1) for gradient in dense]
            scales = self.compute_clip_scales(torch.stack([row.norm(dim=-1) for row in rows], -1).norm(dim=-1))
            dense = [(row * scales.unsqueeze(-1)).view_as(gradient) for row, gradient in zip(rows, dense)]
        rate = self.learning_rate if rate_scale is None else (self.learning_rate * rate_scale.flatten()[0]).float()
        adam(
            self.parameters, dense, self.means, self.squares, [], self.step_counts, fused=True, capturable=True,
            lr=rate, beta1=BETAS[0], beta2=BETAS[1], eps=EPSILON, weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip

    def get_moments(self) -> dict[str, Tensor]:
        """Return the moments by their storage keys."""
        moments = {f"mean{i}": mean for i, mean in enumerate(self.means)}
        return moments | {f"square{i}": square for i, square in enumerate(self.squares)}
