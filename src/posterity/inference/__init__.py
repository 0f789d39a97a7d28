"""Find the modes of a log density and integrate it. Nothing here knows of families or of data.

Coordinates are unbounded (see `distributions.links`), and the density includes the Jacobian. Put shapes and
scales first and locations last: the lines of the later axes adapt to the earlier ones. Call these with
NumPy's floating-point warnings off, since far nodes overflow; a density that is not finite is zero.

    modes = select_distinct_modes(maximize_density(FunctionDensity(density), starts, spreads))
    posterior = GridPosterior(density, modes.point, modes.covariance_factor, modes.value)
    points, weights = posterior.get_quadrature_rule()
    belief = posterior.derive_belief(lambda u: np.exp(u[0]))

A *group* is one density of a batch, such as the posterior of one subset of the rows. `integrate_on_grid`
integrates many unimodal groups as one array computation.
"""
