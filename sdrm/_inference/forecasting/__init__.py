"""From a pilot sample to the test error at any sample size, ridge and width.

`pilot` measures; `spectrum` and `target` turn that into tasks; `correction` adds what their theory
misses; `surface` evaluates the result, which `fit` builds and `result` presents.
"""

from sdrm._inference.forecasting.fit import forecast as forecast
from sdrm._inference.forecasting.result import Forecast as Forecast
from sdrm._inference.forecasting.result import Outlook as Outlook
from sdrm._inference.forecasting.result import SamplesNeeded as SamplesNeeded
