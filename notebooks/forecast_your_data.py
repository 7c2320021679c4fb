# %% [markdown]
# # Forecast your data
#
# You have a few hundred labelled examples. How low would the error go with more, and which ridge
# would you need? This tutorial asks that of 400 handwritten digits, then checks the answer on the
# digits that it held back. To use your own data, replace `x` and `y`.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np

import sdrm

quick = "SDRM_QUICK" in os.environ
x, y = sdrm.load_digits()
rows = np.random.default_rng(0).permutation(len(x))[:400]

forecast = sdrm.forecast(x[rows], y[rows], kernel="rbf")
print(forecast)

# %% [markdown]
# ## The learning curve
#
# `predict` takes any sample sizes, and chooses the best ridge at each unless it is given one.
# `low` and `high` bound a 90% interval, and `supported` turns false where the pilot cannot tell.

# %%
samples = np.geomspace(50, 20_000, 160)
outlook = forecast.predict(samples, 1e-6 if quick else None)
outlook.to_pandas().iloc[::20]

# %% [markdown]
# ## Was it right?
#
# Fit for real, with the kernel and the ridges that the forecast named.

# %%
checked = [80] if quick else [20, 40, 60, 75, 88]
measured = sdrm.measure_curve(
    x, y, samples[checked], outlook.ridge[np.array(checked)], kernel=forecast.kernel, trials=3
)

ax = sdrm.plot.learning_curve(
    samples,
    outlook.test_error,
    band=(outlook.low, outlook.high),
    measured=measured.mean.test_error,
    stderr=measured.stderr.test_error,
    measured_at=measured.samples,
    title="A forecast from 400 digits, and real fits",
)
ax.axvline(400, color="grey", linestyle=":")
plt.show()

# %% [markdown]
# ## How many examples for a given error?
#
# An infinite answer means that no size within 10,000 times the pilot is expected to get there.

# %%
forecast.samples_needed([0.1, 0.05, 0.02], 1e-6 if quick else None)

# %% [markdown]
# ## Would random features do?
#
# `width` replaces the kernel with that many Gaussian random features of it.

# %%
if not quick:
    print(forecast.predict(5000, width=[100, 1000, 10_000]).to_pandas())
