"""The ensembles of section IV of Atanasov, Zavatone-Veth and Pehlevan (2024), arXiv:2405.00592."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, as_scalar
from sdrm._backend.operations import chained_product, matmul
from sdrm._backend.rules import FINITE, NON_NEGATIVE, POSITIVE, Numbers, is_traced
from sdrm._model.spectrum import (
    ListedSpectrum,
    PowerLawSpectrum,
    Spectrum,
    as_spectrum,
    per_eigenvalue,
)
from sdrm._numerics.samplers import gaussian, haar_columns
from sdrm.free import _matrices
from sdrm.free._law import FRACTION, AbstractLaw, brief, checked
from sdrm.free._nodes import AbstractNode, DiscreteNode, SemicircleNode
from sdrm.free._operations import AffineNode, CovarianceNode, ProductNode, SandwichNode


class Discrete(AbstractLaw):
    """The law of a given matrix: only atoms. Its sample is diagonal. Traceable.

    Args:
        eigenvalues: A finite `Spectrum`, or a vector, which may hold negative numbers.
        multiplicities: For a vector, the relative weight of each entry; by default, equal.
    """

    eigenvalues: Float[Array, " modes"]
    multiplicities: Float[Array, " modes"]

    def __init__(
        self, eigenvalues: Spectrum | Numbers, multiplicities: Numbers | None = None
    ) -> None:
        if isinstance(eigenvalues, Spectrum):
            if multiplicities is not None:
                raise ValueError("multiplicities go with a vector: a Spectrum has its own")
            with jax.ensure_compile_time_eval():
                eigenvalues, multiplicities = eigenvalues.eigenvalues, eigenvalues.multiplicities
        values = as_float("eigenvalues", eigenvalues, FINITE)
        if values.ndim != 1 or not values.size:
            raise ValueError(f"eigenvalues must be a non-empty vector, got shape {values.shape}")
        counts = np.ones(len(values), int) if multiplicities is None else multiplicities
        counts = per_eigenvalue("multiplicities", counts, len(values))
        if not is_traced(counts) and not np.asarray(counts).any():
            raise ValueError("multiplicities must include a positive one, got only zeros")
        self.eigenvalues, self.multiplicities = values, counts

    def _node(self) -> AbstractNode:
        return _discrete(self.eigenvalues, self.multiplicities)

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        listed = ListedSpectrum(self.eigenvalues, self.multiplicities)
        return xp.diag(listed.expand(size).astype(dtype))

    def _describe(self) -> str:
        return f"Discrete({brief(self.eigenvalues)}, {brief(self.multiplicities)})"


class Wigner(AbstractLaw):
    r"""The semicircle on $[-2\sigma, 2\sigma]$, of $\sigma (Z + Z^\top) / \sqrt{2N}$. Traceable.

    Args:
        variance: $\sigma^2$, the variance of the eigenvalues. $R(g) = \sigma^2 g$.
    """

    variance: Float[Array, ""]

    def __init__(self, variance: ArrayLike = 1.0) -> None:
        self.variance = as_scalar("variance", variance, NON_NEGATIVE)

    def _node(self) -> AbstractNode:
        return SemicircleNode(checked(self.variance, NON_NEGATIVE))

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        return xp.sqrt(self.variance) * _matrices.wigner(key, size, dtype)

    def _describe(self) -> str:
        return f"Wigner({brief(self.variance)})"


class Projection(AbstractLaw):
    r"""A square projection $\Pi\Pi^\top$ onto a random subspace. Traceable.

    $S(t) = (1 + t) / (q + t)$. For the rectangular projection $\Pi^\top A \Pi$, see `compress`.

    Args:
        ratio: $q$, the fraction of the dimensions that it keeps.
    """

    ratio: Float[Array, ""]

    def __init__(self, ratio: ArrayLike) -> None:
        self.ratio = as_scalar("ratio", ratio, FRACTION)

    def _node(self) -> AbstractNode:
        ratio = checked(self.ratio, FRACTION)
        return _discrete(xp.arange(2, dtype=ratio.dtype), xp.stack([1 - ratio, ratio]))

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        columns = haar_columns(key, size, _matrices.scaled_size(size, self.ratio), dtype)
        return matmul(columns, columns.T)

    def _describe(self) -> str:
        return f"Projection({brief(self.ratio)})"


class AbstractSampled(AbstractLaw):
    """A law of the P × D data matrix X = K^½ Z Σ^½."""

    ratio: Float[Array, ""]
    spectrum: Spectrum | None
    sample_correlation: Spectrum | None

    def __init__(
        self,
        ratio: ArrayLike,
        spectrum: Spectrum | None = None,
        *,
        sample_correlation: Spectrum | None = None,
    ) -> None:
        self.ratio = as_scalar("ratio", ratio, POSITIVE)
        self.spectrum = _listed("spectrum", spectrum)
        self.sample_correlation = _listed("sample_correlation", sample_correlation)

    def _describe(self) -> str:
        given = {"spectrum": self.spectrum, "sample_correlation": self.sample_correlation}
        options = "".join(f", {name}={s!r}" for name, s in given.items() if s is not None)
        return f"{type(self).__name__}({brief(self.ratio)}{options})"


class Wishart(AbstractSampled):
    r"""The $D \times D$ sample covariance $X^\top X / P$, with $X = K^{1/2} Z \Sigma^{1/2}$.

    $S(t) = S_\Sigma(t)\, S_K(qt) / (1 + qt)$. With neither spectrum it is the Marchenko-Pastur
    law, and `Wishart(ratio) + shift` is the shifted Wishart. Traceable.

    Args:
        ratio: $q = D / P$.
        spectrum: That of the features' covariance $\Sigma$; by default, the identity's.
        sample_correlation: That of the samples' covariance $K$; by default, the identity's.
    """

    # Restated in each ensemble, or type checkers and the manual invent one from the fields.
    def __init__(
        self,
        ratio: ArrayLike,
        spectrum: Spectrum | None = None,
        *,
        sample_correlation: Spectrum | None = None,
    ) -> None:
        super().__init__(ratio, spectrum, sample_correlation=sample_correlation)

    def _node(self) -> AbstractNode:
        ratio = checked(self.ratio, POSITIVE)
        return _layer(_spectrum_node(self.sample_correlation), ratio, self.spectrum)

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        samples = _matrices.scaled_size(size, self.ratio, -1)
        return _draw_covariance(key, size, samples, self.spectrum, self.sample_correlation, dtype)


class Gram(AbstractSampled):
    r"""The $P \times P$ Gram matrix $X X^\top / P$ of the data behind `Wishart`. Traceable.

    With neither spectrum, $S(t) = 1 / (q + t)$.

    Args:
        ratio: $q = D / P$.
        spectrum: That of the features' covariance $\Sigma$; by default, the identity's.
        sample_correlation: That of the samples' covariance $K$; by default, the identity's.
    """

    def __init__(
        self,
        ratio: ArrayLike,
        spectrum: Spectrum | None = None,
        *,
        sample_correlation: Spectrum | None = None,
    ) -> None:
        super().__init__(ratio, spectrum, sample_correlation=sample_correlation)

    def _node(self) -> AbstractNode:
        ratio = checked(self.ratio, POSITIVE)
        swapped = _layer(_spectrum_node(self.spectrum), 1 / ratio, self.sample_correlation)
        return AffineNode(swapped, ratio, xp.zeros_like(ratio))

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        dim = _matrices.scaled_size(size, self.ratio)
        swapped = _draw_covariance(key, size, dim, self.sample_correlation, self.spectrum, dtype)
        return dim / size * swapped


class AbstractDeep(AbstractLaw):
    """A law of the product F = F₁⋯F_L, where F_l = Z_l Σ_l^½ / √N_{l-1} is N_{l-1} × N_l."""

    widths: Float[Array, " layers+1"]
    spectra: tuple[Spectrum | None, ...]

    def __init__(self, widths: Numbers, spectra: Sequence[Spectrum | None] | None = None) -> None:
        self.widths = as_float("widths", widths, POSITIVE)
        if self.widths.ndim != 1 or len(self.widths) < 2:
            raise ValueError(
                f"widths must list N₀ and at least one layer's, got shape {self.widths.shape}"
            )
        depth = len(self.widths) - 1
        spectra = [None] * depth if spectra is None else spectra
        if not isinstance(spectra, Sequence) or len(spectra) != depth:
            raise ValueError(f"spectra must list a Spectrum or None for each of the {depth} layers")
        cuts = (self.widths if is_traced(self.widths) else np.asarray(self.widths))[1:]
        self.spectra = tuple(
            _listed("each of spectra", spectrum, cut)
            for spectrum, cut in zip(spectra, cuts, strict=True)
        )

    def _product(self, key: PRNGKeyArray, size: int, end: int, dtype: DTypeLike) -> Array:
        """F, with all widths scaled so that the one at index `end` is `size`."""
        widths = self.widths if is_traced(self.widths) else np.asarray(self.widths)
        sizes = [_matrices.scaled_size(size, ratio) for ratio in widths / widths[end]]
        factors = []
        for index, spectrum in enumerate(self.spectra):
            rows, columns = sizes[index : index + 2]
            _matrices.require_room(max(rows, size), max(columns, size))
            variances = 1.0 if spectrum is None else spectrum.expand(columns).astype(dtype)
            entries = gaussian(keys.fold_in(key, index), (rows, columns), dtype)
            factors.append(entries * (variances / rows) ** 0.5)
        return chained_product(factors)

    def _describe(self) -> str:
        structured = any(spectrum is not None for spectrum in self.spectra)
        spectra = f", {list(self.spectra)}" if structured else ""
        return f"{type(self).__name__}({brief(self.widths)}{spectra})"


class DeepWishart(AbstractDeep):
    r"""The $N_L \times N_L$ matrix $F^\top F$ of a deep product $F = F_1 \cdots F_L$. Traceable.

    Layer $\ell$ is $Z_\ell \Sigma_\ell^{1/2} / \sqrt{N_{\ell-1}}$, of shape
    $N_{\ell-1} \times N_\ell$, and
    $S(t) = \prod_\ell S_{\Sigma_\ell}(t N_L / N_\ell) / (1 + t N_L / N_{\ell-1})$.
    Equal widths give the Fuss-Catalan laws.

    Args:
        widths: $N_0, \dots, N_L$. Only their ratios matter.
        spectra: For each layer, the spectrum of its column covariance, or None if it is white.
    """

    def __init__(self, widths: Numbers, spectra: Sequence[Spectrum | None] | None = None) -> None:
        super().__init__(widths, spectra)

    def _node(self) -> AbstractNode:
        widths, node = checked(self.widths, POSITIVE), None
        for index, spectrum in enumerate(self.spectra):
            node = _layer(node, widths[index + 1] / widths[index], spectrum)
        assert node is not None
        return node

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        product = self._product(key, size, -1, dtype)
        return matmul(product.T, product)


class DeepGram(AbstractDeep):
    r"""The $N_0 \times N_0$ matrix $F F^\top$ of the product behind `DeepWishart`. Traceable.

    Args:
        widths: $N_0, \dots, N_L$. Only their ratios matter.
        spectra: For each layer, the spectrum of its column covariance, or None if it is white.
    """

    def __init__(self, widths: Numbers, spectra: Sequence[Spectrum | None] | None = None) -> None:
        super().__init__(widths, spectra)

    def _node(self) -> AbstractNode:
        widths, node = checked(self.widths, POSITIVE), _spectrum_node(self.spectra[-1])
        for index, spectrum in reversed(list(enumerate((None, *self.spectra[:-1])))):
            node = _layer(node, widths[index] / widths[index + 1], spectrum)
        assert node is not None
        return AffineNode(node, widths[-1] / widths[0], xp.zeros_like(widths[0]))

    def _draw(self, key: PRNGKeyArray, size: int, dtype: DTypeLike) -> Array:
        product = self._product(key, size, 0, dtype)
        return matmul(product, product.T)


def _listed(
    name: str, spectrum: Spectrum | None, cut: Array | float | None = None
) -> Spectrum | None:
    """The spectrum with its modes listed, so that their number stays known when it is traced."""
    if not isinstance(spectrum := as_spectrum(name, spectrum), PowerLawSpectrum):
        return spectrum
    with jax.ensure_compile_time_eval():
        if spectrum.size is not None:
            return ListedSpectrum(spectrum.eigenvalues, None)
        if cut is not None:
            return ListedSpectrum(spectrum.expand(_matrices.scaled_size(1, cut)), None)
    return spectrum


def _discrete(values: Array, multiplicities: Array) -> DiscreteNode:
    weights = checked(multiplicities, NON_NEGATIVE)
    return DiscreteNode(values, weights / xp.sum(weights))


def _spectrum_node(spectrum: Spectrum | None) -> AbstractNode | None:
    if isinstance(spectrum, PowerLawSpectrum):
        raise ValueError(
            "an infinite power law has no limiting law, so it can only be sampled: "
            "give Spectrum.power_law a dim"
        )
    if spectrum is None:
        return None
    return _discrete(checked(spectrum.eigenvalues, NON_NEGATIVE), spectrum.multiplicities)


def _layer(rows: AbstractNode | None, ratio: Array, columns: Spectrum | None) -> AbstractNode:
    """Σ^½ ZᵀAZ Σ^½ / P, for A with the law `rows` and Σ with `columns`. None is the identity."""
    covariance = _spectrum_node(columns)
    if rows is None:
        one = xp.ones_like(ratio)[None]
        return CovarianceNode(DiscreteNode(one, one) if covariance is None else covariance, ratio)
    sandwich = SandwichNode(rows, ratio)
    return sandwich if covariance is None else ProductNode(covariance, sandwich)


def _draw_covariance(
    key: PRNGKeyArray,
    size: int,
    samples: int,
    columns: Spectrum | None,
    rows: Spectrum | None,
    dtype: DTypeLike,
) -> Array:
    if rows is None:
        matrix = _matrices.white_wishart(key, size, samples, dtype)
    else:
        _matrices.require_room(samples, size)
        matrix = _matrices.weighted_wishart(key, size, rows.expand(samples).astype(dtype))
    if columns is None:
        return matrix
    return _matrices.coloured(matrix, columns.expand(size).astype(dtype))
