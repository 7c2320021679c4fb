# %% [markdown]
# # Fit a scaling law
#
# You have trained a few dozen small models. How large should the next one be, and what loss will it
# reach? We make up the runs here, so that the answers can be checked. For a file of your own,
# `sdrm fit runs.csv` does the same from the command line.

# %%
import os
import warnings

import matplotlib.pyplot as plt
import numpy as np

from sdrm import plot, scaling

quick = "SDRM_QUICK" in os.environ
resamples = 100 if quick else 1000


def true_loss(params, tokens):
    return 1.8 + 480 / params**0.35 + 2100 / tokens**0.37


# Six model sizes, each trained on five amounts of data. Runs differ by 0.3% from seed to seed.
params = np.repeat(np.geomspace(2e7, 2e9, 6), 5)
tokens = params * np.tile([2, 6, 20, 60, 200], 6)
loss = true_loss(params, tokens) * np.exp(0.003 * np.random.default_rng(0).normal(size=30))
loss[7] *= 1.3  # One run diverged.

# %% [markdown]
# ## Fit
#
# There are no starting values or units to choose. The loss is robust, so the diverged run stands
# out in the residuals and does not bend the law.

# %%
fit = scaling.fit_chinchilla(params, tokens, loss, resamples=resamples)
print(fit)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
plot.law_fit(fit, ax=left)
plot.law_residuals(fit, ax=right)

# %% [markdown]
# ## Spend a budget
#
# With compute = 6 × params × tokens, the law has a best split of each budget. The intervals say how
# far the runs pin it down.

# %%
plan = fit.allocate(1e23)
print(plan)
print(f"The true loss of that run: {true_loss(plan.params, plan.tokens):.4f}")

# %% [markdown]
# ## Is it the right law?
#
# Intervals take the law's form as given. To test the form, hide the largest runs and see which law
# predicts them from the rest.

# %%
laws = ["chinchilla", "kaplan"] if quick else None
print(scaling.compare_laws(params, tokens, loss, laws=laws, resamples=0).errors)

# %% [markdown]
# ## Plan the runs
#
# Had every run used 20 tokens per parameter, no fit could say whether size or data brought the
# gain. The fit warns of this, and refuses to allocate compute.

# %%
sizes = np.geomspace(2e7, 2e9, 30)
with warnings.catch_warnings(action="ignore"):  # The result keeps the warning too.
    blind = scaling.fit_chinchilla(sizes, 20 * sizes, true_loss(sizes, 20 * sizes), resamples=0)
print(blind.warnings[0])
