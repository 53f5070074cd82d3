import numpy as np
import pytest
from scipy import stats

from lagwise.pipeline.model.errors import LagwiseError
from lagwise.simulator.delays import parse_delay
from lagwise.simulator.worlds import WORLDS, load_worlds

FAMILIES = {
    "poisson:500": stats.poisson(500),
    "geometric:0.002": stats.geom(0.002),
    "negbin:5,0.01": stats.nbinom(5, 0.01),
    "uniform:0,1000": stats.randint(0, 1001),
    "lognormal:4,1.5": stats.lognorm(1.5, scale=4),
    "weibull:10,0.7": stats.weibull_min(0.7, scale=10),
    "pareto:3,1.2": stats.lomax(1.2, scale=3),
}
SHARES = np.arange(1, 11) / 10
TABLE = '[[world]]\nname = "shop"\narms = ["a", "b"]\nrates = [0.1, 0.2]\ndelays = ["poisson:1", "uniform:0,9"]\n'


@pytest.mark.parametrize("spec", FAMILIES)
def test_delays_agree_with_scipy(spec):
    delay, known = parse_delay(spec), FAMILIES[spec]
    ages = np.array([-1, 0, 0.5, 3, 499.5, 2000])
    assert delay.ppf(SHARES) == pytest.approx(known.ppf(SHARES), rel=1e-9)
    assert delay.cdf(ages) == pytest.approx(known.cdf(ages))
    sampled = delay.sample(np.random.default_rng(0), 20_000)
    assert (sampled[:, None] <= known.ppf(SHARES)).mean(0) == pytest.approx(known.cdf(known.ppf(SHARES)), abs=0.015)


def test_log_normal_delays_are_scipys():
    ours, theirs = parse_delay("lognormal:4,1.5"), stats.lognorm(1.5, 0, 4)
    delays = np.array([-1, 0, 0.01, 4, 300, np.inf])
    assert ours.cdf(delays) == pytest.approx(theirs.cdf(delays))
    assert ours.ppf([0.9, 1]) == pytest.approx(theirs.ppf([0.9, 1]))
    assert ours.sample(np.random.default_rng(0), 5) == pytest.approx(
        theirs.rvs(5, random_state=np.random.default_rng(0))
    )


def test_two_humps():
    delay = parse_delay("0.25*uniform:1,1 + 0.75*uniform:2e+1,20")
    assert delay.cdf([0, 1, 19, 20]).tolist() == [0, 0.25, 0.25, 1]
    assert delay.ppf([0.25, 0.26, 1]).tolist() == [1, 20, 20]
    assert delay.sample(np.random.default_rng(0), (100, 100)).mean() == pytest.approx(15.25, abs=0.3)


@pytest.mark.parametrize(
    "spec",
    ["", "gamma:1", "poisson", "poisson:-1", "poisson:nan", "geometric:0", "negbin:5", "uniform:5,1", "0.5*poisson:1"],
)
def test_a_senseless_delay_is_named(spec):
    with pytest.raises(LagwiseError, match="delay '"):
        parse_delay(spec)


def test_a_world_from_a_file(tmp_path):
    (tmp_path / "w.toml").write_text(TABLE + "censor = 4\ngaps = [2, 1]\ndrift = 0.5\ndrift_period = 4\n")
    (world,) = load_worlds(tmp_path / "w.toml")
    truth = world.draw(np.random.default_rng(0))
    assert [world.units_at(window) for window in range(4)] == [1000, 1000, 0, 1000]
    assert truth.rates_at(1) == pytest.approx([0.15, 0.3])
    assert truth.caught == pytest.approx([stats.poisson(1).cdf(4), 0.5])


@pytest.mark.parametrize(
    "text, named",
    [
        (TABLE + "colour = 1", "colour"),
        (TABLE + "units = 0", "units"),
        (TABLE + "censor = nan", "censor"),
        (TABLE.replace("[0.1, 0.2]", "[0.1]"), "rates"),
        (TABLE.replace("[0.1, 0.2]", '"beta:3"'), "rates"),
        (TABLE.replace("poisson:1", "poison:1"), "poison"),
        (TABLE + TABLE, "shop"),
    ],
)
def test_a_mistake_in_a_world_is_named(tmp_path, text, named):
    (tmp_path / "w.toml").write_text(text)
    with pytest.raises(LagwiseError, match=f"w.toml.*{named}"):
        load_worlds(tmp_path / "w.toml")


def test_the_swap_shuffles_the_same_rates():
    truth = WORLDS["swap"].draw(np.random.default_rng(0), (50,))
    assert (truth.rates_at(99) == truth.rates_at(0)).all()
    assert (truth.rates_at(100) != truth.rates_at(99)).mean() > 0.8
    assert (np.sort(truth.rates_at(100)) == np.sort(truth.rates_at(99))).all()


def test_the_realistic_world_has_the_published_delays():
    hours = [5.5 / 60, 1, 24, 7 * 24, 13 * 24, 27 * 24]
    shares = np.mean([delay.cdf(hours) for delay in WORLDS["realistic"].distributions], 0)
    assert shares == pytest.approx([0.1, 0.49, 0.65, 0.83, 0.9, 0.99], abs=0.06)
