"""Prices a European call by Monte Carlo. One gradient gives its sensitivities, which Black-Scholes checks."""

import csv
from math import exp, log, sqrt
from statistics import NormalDist

from support import arguments

import gradpipe

PATHS = 4_000_000
MARKET = {"spot": 100.0, "strike": 105.0, "rate": 0.03, "volatility": 0.25, "maturity": 1.5}

# The draws are a function of (seed, path), so the gradient sees the same paths as the price.
PIPELINE = {
    "name": "european_call",
    "inputs": [
        *({"name": name, "dtype": "float64"} for name in MARKET),
        {"name": "paths", "dtype": "int64"},
        {"name": "seed", "dtype": "int64", "default": 1},
    ],
    "stages": [
        {"name": "drift", "expr": "(rate - volatility**2 / 2) * maturity"},
        {"name": "spread", "expr": "volatility * sqrt(maturity)"},
        {
            "name": "payoff",
            "index": ["path"],
            "shape": ["paths"],
            "expr": "exp(-rate * maturity) * relu(spot * exp(drift + spread * normal(seed, path)) - strike)",
        },
        {"name": "price", "expr": "mean(payoff)"},
        {"name": "standard_error", "expr": "sqrt((mean(payoff**2) - price**2) / paths)"},
    ],
    "outputs": ["price", "standard_error"],
}


def black_scholes(spot, strike, rate, volatility, maturity):
    """The price, and its derivative by each argument."""
    normal, spread, discount = NormalDist(), volatility * sqrt(maturity), exp(-rate * maturity)
    d1 = (log(spot / strike) + rate * maturity) / spread + spread / 2
    exercise = discount * normal.cdf(d1 - spread)
    vega = spot * normal.pdf(d1) * sqrt(maturity)
    return spot * normal.cdf(d1) - strike * exercise, {
        "spot": normal.cdf(d1),
        "strike": -exercise,
        "rate": strike * maturity * exercise,
        "volatility": vega,
        "maturity": vega * volatility / (2 * maturity) + rate * strike * exercise,
    }


def main():
    path = arguments(__doc__).out / "option_price.csv"
    result = gradpipe.compile(PIPELINE).gradient(MARKET | {"paths": PATHS})
    price, sensitivities = black_scholes(**MARKET)
    rows = [("price", float(result.outputs["price"]), price)]
    rows += [(f"d price / d {name}", float(result.gradients[name]), exact) for name, exact in sensitivities.items()]

    print(f"{PATHS:,} paths in {result.seconds:.3f} s, standard error {result.outputs['standard_error']:.4f}")
    print(f"{'':24}{'Monte Carlo':>14}{'Black-Scholes':>15}")
    for name, simulated, exact in rows:
        print(f"{name:24}{simulated:14.4f}{exact:15.4f}")
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("quantity", "monte_carlo", "black_scholes"), *rows])
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
