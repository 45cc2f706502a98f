"""An example of every distribution that torch, Pyro and SciPy offer, made when it is asked for."""

import numpy as np
import pyro.distributions as d
import torch
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete
from torch import distributions as t

ZERO, ONE, EYE = torch.zeros(2), torch.ones(2), torch.eye(2)
SHARES = torch.tensor([0.2, 0.3, 0.5])
HALF = torch.tensor(0.5)


def normals(*shape):
    return d.Normal(torch.zeros(shape), 1.0).to_event(1)


TORCH = {
    "Bernoulli": (0.3,),
    "Beta": (0.5, 2.0),
    "Binomial": (500, 0.3),
    "Categorical": (SHARES,),
    "Cauchy": (0.0, 1.0),
    "Chi2": (3.0,),
    "ContinuousBernoulli": (0.3,),
    "Dirichlet": (3 * SHARES,),
    "Exponential": (2.0,),
    "FisherSnedecor": (5.0, 8.0),
    "Gamma": (0.5, 2.0),
    "GeneralizedPareto": (0.0, 1.0, 0.2),
    "Geometric": (0.6,),
    "Gumbel": (0.0, 1.0),
    "HalfCauchy": (1.0,),
    "HalfNormal": (1.0,),
    "Independent": (t.Poisson(torch.tensor([0.01, 50.0])), 1),
    "InverseGamma": (3.0, 1.0),
    "Kumaraswamy": (2.0, 3.0),
    "LKJCholesky": (3, 2.0),
    "Laplace": (0.0, 1.0),
    "LogNormal": (0.0, 1.0),
    "LogisticNormal": (ZERO, ONE),
    "LowRankMultivariateNormal": (ZERO, torch.ones(2, 1), ONE),
    "MixtureSameFamily": (
        t.Categorical(torch.tensor([0.3, 0.7])),
        t.Uniform(torch.tensor([0.0, 5.0]), torch.tensor([1.0, 9.0])),
    ),
    "Multinomial": (200, SHARES),
    "MultivariateNormal": (ZERO, EYE),
    "NegativeBinomial": (5.0, 0.7),
    "Normal": (0.0, 1.0),
    "OneHotCategorical": (SHARES,),
    "OneHotCategoricalStraightThrough": (SHARES,),
    "Pareto": (1.0, 3.0),
    "Poisson": (4000.0,),
    "RelaxedBernoulli": (HALF, HALF),
    "RelaxedOneHotCategorical": (4 * HALF, SHARES),
    "StudentT": (3.0,),
    "TransformedDistribution": (t.VonMises(0.0, 0.5), [t.AffineTransform(0.0, 180 / np.pi)]),
    "Uniform": (1.0, 3.0),
    "VonMises": (3.0, 1.0),
    "Weibull": (1.0, 2.0),
    "Wishart": (torch.tensor(4.0), EYE),
}
PYRO = {
    "AVFMultivariateNormal": lambda: (ZERO, EYE, torch.ones(2, 1, 2)),
    "AffineBeta": lambda: (2.0, 3.0, 1.0, 4.0),
    "AsymmetricLaplace": lambda: (0.0, 1.0, 2.0),
    "BetaBinomial": lambda: (2.0, 3.0, 40),
    "CoalescentTimes": lambda: (torch.zeros(3),),
    "CoalescentTimesWithRate": lambda: (torch.zeros(3), torch.ones(4)),
    "Delta": lambda: (HALF,),
    "DirichletMultinomial": lambda: (SHARES, 10),
    "DiscreteHMM": lambda: (ZERO, torch.zeros(3, 2, 2), d.Bernoulli(torch.tensor([0.2, 0.9]))),
    "Empirical": lambda: (torch.arange(50.0).sqrt(), torch.zeros(50)),
    "ExpandedDistribution": lambda: (d.VonMises(0.0, 1.0), (2,)),
    "ExtendedBetaBinomial": lambda: (2.0, 3.0, 6),
    "ExtendedBinomial": lambda: (6, 0.3),
    "FoldedDistribution": lambda: (d.Normal(1.0, 1.0),),
    "GammaGaussianHMM": lambda: (
        *(d.Gamma(3.0, 3.0), d.MultivariateNormal(ZERO, EYE)),
        *(EYE, d.MultivariateNormal(ZERO, EYE)) * 2,
    ),
    "GammaPoisson": lambda: (2.0, 0.1),
    "GaussianHMM": lambda: (normals(2), EYE, normals(2, 2), EYE, normals(2, 2)),
    "GaussianMRF": lambda: (
        d.MultivariateNormal(ZERO, EYE),
        *[d.MultivariateNormal(torch.zeros(4), torch.eye(4))] * 2,
    ),
    "GaussianScaleMixture": lambda: (ONE, ZERO, torch.tensor([1.0, 2.0])),
    "GroupedNormalNormal": lambda: (ZERO, ONE, ONE, torch.tensor([0, 1])),
    "ImproperUniform": lambda: (d.constraints.real, (), ()),
    "IndependentHMM": lambda: (
        d.GaussianHMM(normals(2, 2), EYE, normals(2, 2, 2), torch.ones(2, 1), normals(2, 2, 1)),
    ),
    "LKJ": lambda: (3, 2.0),
    "LKJCorrCholesky": lambda: (3, 4 * HALF),
    "LinearHMM": lambda: (normals(2), EYE, normals(2, 2), EYE, normals(2, 2)),
    "LogNormalNegativeBinomial": lambda: (5.0, 0.0, 0.5),
    "Logistic": lambda: (0.0, 1.0),
    "MaskedDistribution": lambda: (d.Normal(0.0, 1.0), False),
    "MaskedMixture": lambda: (torch.tensor([True, False]), d.Normal(0.0, 1.0), d.Gamma(2.0, 1.0)),
    "MixtureOfDiagNormals": lambda: (3 * EYE, torch.ones(2, 2), ZERO),
    "MixtureOfDiagNormalsSharedCovariance": lambda: (3 * EYE, ONE, ZERO),
    "MultivariateStudentT": lambda: (5.0, ZERO, EYE),
    "NanMaskedMultivariateNormal": lambda: (ZERO, EYE),
    "NanMaskedNormal": lambda: (0.0, 1.0),
    "OMTMultivariateNormal": lambda: (ZERO, EYE),
    "OneOneMatching": lambda: (torch.zeros(3, 3),),
    "OneTwoMatching": lambda: (torch.zeros(4, 2),),
    "OrderedLogistic": lambda: (HALF, torch.tensor([-1.0, 1.0])),
    "ProjectedNormal": lambda: (torch.ones(3),),
    "Rejector": lambda: (d.Normal(0.0, 1.0), lambda x: -x.square(), -np.log(3) / 2),
    "RelaxedBernoulliStraightThrough": lambda: (HALF, HALF),
    "RelaxedOneHotCategoricalStraightThrough": lambda: (HALF, SHARES),
    "SineBivariateVonMises": lambda: (0.0, 3.0, 1.0, 1.0, 0.3),
    "SineSkewed": lambda: (d.VonMises(ZERO[:1], ONE[:1]).to_event(1), torch.tensor([0.5])),
    "SkewLogistic": lambda: (0.0, 1.0, 2.0),
    "SoftAsymmetricLaplace": lambda: (0.0, 1.0, 2.0),
    "SoftLaplace": lambda: (0.0, 1.0),
    "SpanningTree": lambda: (torch.zeros(3),),
    "Stable": lambda: (1.5, 0.0),
    "StableWithLogProb": lambda: (1.5, 0.0),
    "TruncatedPolyaGamma": lambda: (HALF,),
    "Unit": lambda: (HALF,),
    "VonMises3D": lambda: (torch.ones(3),),
    "ZeroInflatedNegativeBinomial": lambda: (5.0, {"probs": HALF, "gate": HALF}),
    "ZeroInflatedDistribution": lambda: (d.Normal(0.0, 1.0), {"gate": HALF}),
    "ZeroInflatedPoisson": lambda: (40 * HALF, {"gate": HALF}),
}
JOINT = {
    "dirichlet": ([1.0, 2.0, 3.0],),
    "dirichlet_multinomial": ([1.0, 2.0], 5),
    "invwishart": (5, np.eye(2)),
    "matrix_normal": (np.zeros((2, 2)),),
    "matrix_t": (np.zeros((2, 2)), 1, 1, 5),
    "multinomial": (200, [0.2, 0.3, 0.5]),
    "multivariate_hypergeom": ([10, 20, 30], 12),
    "multivariate_normal": ([0.0, 0.0], [[1.0, 1.0], [1.0, 1.0]], True),
    "multivariate_t": ([0.0, 0.0], np.eye(2), 5),
    "normal_inverse_gamma": (0.0, 1.0, 3.0, 2.0),
    "ortho_group": (2,),
    "random_correlation": ([0.5, 1.5],),
    "random_table": ([3, 4], [2, 5]),
    "special_ortho_group": (2,),
    "uniform_direction": (3,),
    "unitary_group": (2,),
    "vonmises_fisher": ([0.0, 0.0, 1.0], 2.0),
    "wishart": (4, np.eye(2)),
}
VARIABLES = {
    "Normal": lambda: stats.Normal(mu=[1.0, 2.0], sigma=3.0),
    "Uniform": lambda: stats.Uniform(a=1.0, b=2.0),
    "Logistic": lambda: stats.Logistic(),
    "Binomial": lambda: stats.Binomial(n=5, p=0.01),
    "Mixture": lambda: stats.Mixture([stats.Normal(), stats.Uniform(a=8, b=9)], weights=[0.8, 0.2]),
    "truncate": lambda: stats.truncate(2 * stats.Normal() + 1, lb=0.0),
    "exp": lambda: stats.exp(stats.Normal()),
    "make_distribution": lambda: stats.make_distribution(stats.gamma)(a=2.0),
    "rv_discrete": lambda: stats.rv_discrete(values=([0.1, 0.25, 7.0], [0.2, 0.3, 0.5])),
    "rv_histogram": lambda: stats.rv_histogram(([1, 0, 3], [0.0, 1.0, 2.0, 3.0]), density=True),
    "vonmises": lambda: stats.vonmises(1.0, loc=3.0, scale=2.0),
    "poisson": lambda: stats.poisson(2.0, loc=0.5),
}


def _call(kind, arguments):
    if arguments and isinstance(arguments[-1], dict):
        return kind(*arguments[:-1], **arguments[-1])
    return kind(*arguments)


def _offered(module, table, make):
    """Older releases lack some."""
    return {
        f"{module.__name__}.{name}": lambda name=name, entry=entry: make(
            getattr(module, name), entry
        )
        for name, entry in table.items()
        if hasattr(module, name)
    }


CATALOGUE = (
    _offered(t, TORCH, _call)
    | _offered(d, PYRO, lambda kind, arguments: _call(kind, arguments()))
    | _offered(stats, JOINT, _call)
    | _offered(stats, {n: a for n, a in [*distcont, *distdiscrete] if isinstance(n, str)}, _call)
    | {f"{k} again": v for k, v in _offered(stats, VARIABLES, lambda _, make: make()).items()}
)
