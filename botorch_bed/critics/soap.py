"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

A likelihood must be right to a small part of the noise. On networks as small as ours, this gets
there in several times fewer steps than Adam, for little more work a step.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _SQUARES = 0.9, 0.99
_BASIS_EVERY = 20
_EARLY_BASES = (2, 5, 10)  # the first estimates of a basis change fast
_COVARIANCES = 0.98  # a memory of a few refreshes
_WARM_UP = 20  # steps, until the bases and the scales mean something
_LARGEST_NORM = 5  # one wild outcome must not undo what the rest have taught
_LARGEST_SIDE = 300  # a longer side is left unrotated


class Soap:
    """Minimises a loss. Each step shrinks the matrices by a share of `rate * decay`."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float = 0.0) -> None:
        self.parameters, self.rate, self.num_steps = list(parameters), rate, 0
        self.decay, self.matrices = decay, [p for p in self.parameters if p.ndim == 2]
        self.bases = [_Basis(parameter) for parameter in self.parameters]
        # Each operation costs more than its arithmetic, so all parameters share one vector.
        zeros = torch.cat([torch.zeros_like(p).flatten() for p in self.parameters])
        self.mean, self.square, self.move = zeros, zeros.clone(), zeros.clone()
        self.means, self.moves = self._views(self.mean), self._views(self.move)

    def step(self, loss: Tensor, rate: float | None = None) -> None:
        """One step, at `rate` if one is given. A gradient that is not finite changes nothing."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
            if not math.isfinite(norm):
                return
            if norm > _LARGEST_NORM:
                gradients = torch._foreach_div(gradients, norm / _LARGEST_NORM)
            self._update(gradients, self.rate if rate is None else rate)

    def _views(self, vector: Tensor) -> list[Tensor]:
        parts = vector.split([parameter.numel() for parameter in self.parameters])
        return list(map(Tensor.view_as, parts, self.parameters))

    def _update(self, gradients: Iterable[Tensor], rate: float) -> None:
        refresh = self.num_steps % _BASIS_EVERY == 0 or self.num_steps in _EARLY_BASES
        self.num_steps += 1
        rotated = []
        for basis, gradient, mean in zip(self.bases, gradients, self.means, strict=True):
            basis.observe(gradient)
            if refresh:
                plain = basis.unrotate(mean)
                basis.refresh()
                mean.copy_(basis.rotate(plain))
            rotated.append(basis.rotate(gradient).flatten())
        latest = torch.cat(rotated)
        self.mean.lerp_(latest, 1 - _MOMENTUM)
        self.square.mul_(_SQUARES).addcmul_(latest, latest, value=1 - _SQUARES)
        torch.div(self.mean, (self.square + 1e-18).sqrt(), out=self.move)
        warm_up = min(1.0, self.num_steps / _WARM_UP)
        debias = (1 - _SQUARES**self.num_steps) ** 0.5 / (1 - _MOMENTUM**self.num_steps)
        plain_steps = list(map(_Basis.unrotate, self.bases, self.moves))
        torch._foreach_add_(self.parameters, plain_steps, alpha=-rate * warm_up * debias)
        if self.decay:
            torch._foreach_mul_(self.matrices, 1 - rate * self.decay)


class _Basis:
    """The eigenvectors of a matrix's gradient covariance, on the left (0) and the right (1)."""

    def __init__(self, parameter: Tensor) -> None:
        sizes = parameter.shape if parameter.ndim == 2 else ()
        eyes = {i: torch.eye(n).to(parameter) for i, n in enumerate(sizes) if n <= _LARGEST_SIDE}
        self.vectors = eyes
        self.covariances = {side: torch.zeros_like(eye) for side, eye in eyes.items()}

    def observe(self, gradient: Tensor) -> None:
        for side, covariance in self.covariances.items():
            matrix = gradient.T if side else gradient
            covariance.addmm_(matrix, matrix.T, beta=_COVARIANCES)

    def refresh(self) -> None:
        for side, covariance in self.covariances.items():
            ridge = torch.eye(len(covariance)) * (1e-7 * covariance.trace() + 1e-20)
            self.vectors[side] = torch.linalg.eigh((covariance + ridge).double())[1].to(covariance)

    def rotate(self, matrix: Tensor) -> Tensor:
        matrix = self.vectors[0].T @ matrix if 0 in self.vectors else matrix
        return matrix @ self.vectors[1] if 1 in self.vectors else matrix

    def unrotate(self, matrix: Tensor) -> Tensor:
        matrix = self.vectors[0] @ matrix if 0 in self.vectors else matrix
        return matrix @ self.vectors[1].T if 1 in self.vectors else matrix
