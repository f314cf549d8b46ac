# Marginal maximum likelihood for binary pseudo-items with three standard normal traits, by BFGS.
# A pseudo-item loads either on the first trait alone or on the other two, so the likelihood is the
# product of a factor on a line and a factor on a plane.

# `slope_index` is pseudo-items by traits, and has the signed index of each free slope, or 0.
maximise_likelihood <- function(responses, slope_index, point_count = 31) {
  points <- seq(-6, 6, length.out = point_count)
  cube <- as.matrix(expand.grid(points, points, points))
  grids <- list(cbind(points, 0, 0), cbind(0, as.matrix(expand.grid(points, points))))
  blocks <- list(slope_index[, 1] != 0, slope_index[, 1] == 0)
  is_observed <- 1 * !is.na(responses)
  successes <- replace(responses, is.na(responses), 0)
  slope_count <- max(slope_index)
  slope_design <- outer(c(abs(slope_index)), seq_len(slope_count), "==") * c(sign(slope_index))
  roles <- rep(c("slope", "intercept", "correlation"), c(slope_count, ncol(responses), 3))

  unpack_parameters <- function(values) {
    correlation <- diag(3) / 2
    correlation[lower.tri(correlation)] <- values[roles == "correlation"]
    list(
      slopes = matrix(slope_design %*% values[roles == "slope"], ncol = 3),
      intercepts = values[roles == "intercept"],
      correlation = correlation + t(correlation)
    )
  }

  # The gradient is the posterior mean of the complete data's gradient (Fisher's identity).
  evaluate_likelihood <- function(values) {
    parameters <- unpack_parameters(values)
    if (min(eigen(parameters$correlation)$values) <= 0) return(list(value = -Inf))
    precision <- solve(parameters$correlation)
    weights <- matrix(proportions(exp(-rowSums(cube %*% precision * cube) / 2)), point_count)
    logits <- Map(function(block, grid) {
      parameters$intercepts[block] + tcrossprod(parameters$slopes[block, ], grid)
    }, blocks, grids)
    factors <- Map(function(block, eta) {
      exp(successes[, block] %*% eta + is_observed[, block] %*% plogis(-eta, log.p = TRUE))
    }, blocks, logits)
    joint <- list(
      factors[[1]] * tcrossprod(factors[[2]], weights),
      factors[[2]] * (factors[[1]] %*% weights)
    )
    marginal <- rowSums(joint[[1]])

    item_gradient <- matrix(0, ncol(responses), 4)
    for (k in 1:2) {
      block <- blocks[[k]]
      posterior <- joint[[k]] / marginal
      expected <- crossprod(is_observed[, block], posterior) * plogis(logits[[k]])
      residuals <- crossprod(successes[, block], posterior) - expected
      item_gradient[block, ] <- residuals %*% cbind(grids[[k]], 1)
    }
    excess <- c(weights * (crossprod(factors[[1]] / marginal, factors[[2]]) - nrow(responses)))
    correlation_gradient <- precision %*% crossprod(cube, excess * cube) %*% precision
    gradient <- c(
      crossprod(slope_design, c(item_gradient[, 1:3])),
      item_gradient[, 4],
      correlation_gradient[lower.tri(precision)]
    )
    list(value = sum(log(marginal)), gradient = gradient)
  }

  result <- optim(
    1 * (roles == "slope"),
    function(values) evaluate_likelihood(values)$value,
    function(values) evaluate_likelihood(values)$gradient,
    method = "BFGS",
    control = list(fnscale = -nrow(responses) / 10, reltol = 1e-11, maxit = 500)
  )
  stopifnot(result$convergence == 0)
  c(unpack_parameters(result$par), log_likelihood = result$value)
}
