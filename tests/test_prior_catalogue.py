"""Every torch, Pyro and SciPy distribution is either a right prior or a clear error."""

import pyro.distributions
import pytest
import torch
from catalogue import CATALOGUE, JOINT, PYRO, TORCH
from scipy import stats

from botorch_bed import InputError
from botorch_bed.core.seeding import generator
from botorch_bed.inference.smc import move
from botorch_bed.models.priors import as_prior
from botorch_bed.models.priors.supports import Drawn

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = 2000
# They give no batch of draws, no parameters or no real values.
REFUSED = {
    *("CoalescentTimesWithRate", "GammaGaussianHMM", "GaussianMRF", "GroupedNormalNormal"),
    *("ImproperUniform", "Unit", "VonMises3D", "dirichlet_multinomial", "unitary_group"),
    *("LogNormalNegativeBinomial", "SpanningTree", "random_correlation"),
}
# Each of their draws or densities takes a numerical integral, so thousands would take minutes.
SLOW = {"gausshyper", "ksone", "kstwo", "levy_stable", "rel_breitwigner", "studentized_range"}
# Torch's own draws of these do not follow their density beyond two dimensions.
LKJ = {"LKJ", "LKJCholesky", "LKJCorrCholesky"}
# They have no density that a step can follow, so their posteriors rest on fresh draws.
DRAWN = {
    *("CoalescentTimes", "Delta", "DirichletMultinomial", "DiscreteHMM", "Empirical"),
    *("GaussianHMM", "GaussianScaleMixture", "GeneralizedPareto", "LinearHMM", "Multinomial"),
    *("MaskedDistribution", "MaskedMixture", "OneOneMatching", "OneTwoMatching", "Rejector"),
    *("ProjectedNormal", "RelaxedBernoulliStraightThrough", "Wishart", "ZeroInflatedDistribution"),
    *("RelaxedOneHotCategoricalStraightThrough", "invwishart", "multinomial", "ortho_group"),
    *("multivariate_hypergeom", "multivariate_normal", "random_table", "special_ortho_group"),
    *("uniform_direction", "vonmises_fisher", "wishart", "poisson again", "vonmises again"),
    "IndependentHMM",
}


def flat(theta):
    return torch.zeros(len(theta), dtype=torch.float64)


def test_the_catalogue_is_complete():
    def kinds(module):
        found = {name: getattr(module, name, None) for name in module.__all__}
        base = torch.distributions.Distribution
        return {n for n, kind in found.items() if isinstance(kind, type) and issubclass(kind, base)}

    abstract = {"Distribution", "ExponentialFamily", "TorchDistribution"}
    assert kinds(torch.distributions) | kinds(pyro.distributions) <= {*TORCH, *PYRO, *abstract}
    joint = stats.dirichlet.__class__.__base__
    assert {n for n in stats.__all__ if isinstance(getattr(stats, n), joint)} <= {*JOINT}


@pytest.mark.parametrize("name", [n for n in CATALOGUE if n.split(".")[-1] not in SLOW | LKJ])
def test_moves_and_weights_leave_a_prior_as_it_is(name):
    distribution = CATALOGUE[name]()
    if name.split(".")[-1] in REFUSED:
        with pytest.raises(InputError, match=r"'x'|parameters"):
            as_prior({"x": distribution})
        return
    prior = as_prior({"x": distribution})
    assert name.split(".")[-1] in DRAWN or not prior.columns_of(Drawn).any()
    theta, fresh = prior.sample(COUNT, seed=1), prior.reference_draws
    moved, _ = move(theta, prior, flat, flat, 1.0, generator(0))
    covering, log_weights = prior.cover(COUNT, seed=2)
    assert torch.equal(theta, prior.sample(COUNT, seed=1))
    assert (moved != theta).any() or (theta == theta[0]).all()
    # Rounding may move a value that never varies, such as the diagonal of a correlation matrix.
    edges = fresh.quantile(torch.tensor([0, 0.05, 0.3, 0.5, 0.7, 0.95, 1]).double(), 0) + 1e-9
    expected = (fresh[:, None] <= edges).double().mean(0)
    error = ((expected * (1 - expected) + 1e-3) * (1.5 / COUNT + 1 / len(fresh))).sqrt()
    for draws, weights in ((moved, flat(moved)), (covering, log_weights)):
        shares = torch.einsum("n,nkp->kp", weights.softmax(0), (draws[:, None] <= edges).double())
        assert ((shares - expected).abs() < 5 * error).all()
    assert torch.equal((moved % 1 == 0).all(0), (theta % 1 == 0).all(0)) or not prior.discrete.any()


@pytest.mark.parametrize("name", [n for n in CATALOGUE if n.split(".")[-1] in LKJ])
def test_moves_reach_the_exact_spread_of_a_correlation(name):
    prior = as_prior({"x": CATALOGUE[name]()})
    theta = prior.sample(COUNT, seed=0)
    for seed in range(3):
        theta, _ = move(theta, prior, flat, flat, 1.0, generator(seed))
    matrices = theta.view(-1, 3, 3)
    correlations = matrices if name.endswith("LKJ") else matrices @ matrices.mT
    # Each is 2 Beta(2.5, 2.5) - 1, whose square has mean 1/6 and sd 0.19.
    squares = correlations.square().mean(0)[[1, 2, 2], [0, 0, 1]]
    assert ((squares - 1 / 6).abs() < 4 * 0.19 / COUNT**0.5).all()
