"""Free probability: build the law of a large random matrix from parts, then ask it anything."""

from sdrm.free._ensembles import DeepGram as DeepGram
from sdrm.free._ensembles import DeepWishart as DeepWishart
from sdrm.free._ensembles import Discrete as Discrete
from sdrm.free._ensembles import Gram as Gram
from sdrm.free._ensembles import Projection as Projection
from sdrm.free._ensembles import Wigner as Wigner
from sdrm.free._ensembles import Wishart as Wishart
from sdrm.free._equivalents import Equivalent as Equivalent
from sdrm.free._equivalents import RidgeEquivalent as RidgeEquivalent
from sdrm.free._equivalents import product_equivalent as product_equivalent
from sdrm.free._equivalents import ridge_equivalent as ridge_equivalent
from sdrm.free._equivalents import sum_equivalent as sum_equivalent
from sdrm.free._law import AbstractLaw as AbstractLaw
from sdrm.free._nodes import Atoms as Atoms
from sdrm.free._recovery import recover_spectrum as recover_spectrum
from sdrm.free._support import Support as Support
