"""Kernels: Equinox modules that map rows of shapes (P, D) and (Q, D) to a matrix (P, Q).

Wherever sdrm takes `kernel=`, it takes one of these, any function of the same two arrays, or a
name: "linear", "rbf", "laplace", "polynomial", "nngp", "ntk" or "precomputed". Named kernels take
the median distance between rows as their length scale. With "precomputed", `x` is the Gram matrix.
"""

from sdrm._ridge.custom_kernels import EmpiricalNTK
from sdrm._ridge.kernels import NNGP, NTK, RBF, AbstractKernel, Laplace, Linear, Polynomial

__all__ = [
    "NNGP",
    "NTK",
    "RBF",
    "AbstractKernel",
    "EmpiricalNTK",
    "Laplace",
    "Linear",
    "Polynomial",
]
