# Written by stanirt 0.1.0 for "count ~ 0 + method + year + offset(log(hours)) + (year | site)"
# Run `Rscript model.R` in this folder, then stanirt.crosscheck(fit, "brms_summary.csv").
library(brms)

data <- read.csv("data.csv")
labels <- c("0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11")
data$site <- factor(data$site, seq_along(labels), labels)

formula <- bf(
  response ~ 0 + x1 + x2 + x3 + x4 + x5 + offset(Iloghours) + (0 + z1 + z2 | site),
  center = FALSE, family = brmsfamily("poisson")
)
priors <- c(
  set_prior("target += normal_lpdf(mean(b[1:4]) | -2.87, 5)", check = FALSE),
  set_prior("target += normal_lpdf(b[1:4] - mean(b[1:4]) | 0, 3)", check = FALSE),
  set_prior("normal(0, 1.31)", class = "b", coef = "x5"),
  set_prior("lkj(1)", class = "cor", group = "site"),
  set_prior("student_t(3, 0, 2.5)", class = "sd", group = "site", coef = "z1"),
  set_prior("student_t(3, 0, 1.09)", class = "sd", group = "site", coef = "z2")
)
stanvars <- NULL

# Sampling
fit <- brm(formula, data, prior = priors, stanvars = stanvars, drop_unused_levels = FALSE,
           chains = 4, warmup = 1000, iter = 1000 + as.integer(Sys.getenv("DRAWS", 1000)), seed = 1,
           cores = as.integer(Sys.getenv("CORES", 2)),
           control = list(adapt_delta = as.numeric(Sys.getenv("ADAPT_DELTA", 0.8))))

draws <- as.matrix(fit)
kept_names <- grep("^(b|sd|cor)_|^sigma$", colnames(draws), value = TRUE)
# The numbered columns, under the names that stanirt reports.
kept_names <- grep("_[xz][0-9]+$|^b_Intercept\\[", kept_names, value = TRUE, invert = TRUE)
reported <- draws[, kept_names, drop = FALSE]
part <- draws[, c("b_x1", "b_x2", "b_x3", "b_x4", "b_x5"), drop = FALSE]
colnames(part) <- c("b[method[A]]", "b[method[B]]", "b[method[C]]", "b[method[D]]", "b[year]")
reported <- cbind(reported, part)
part <- draws[, c("cor_site__z1__z2"), drop = FALSE]
colnames(part) <- c("cor_site[Intercept, year]")
reported <- cbind(reported, part)
part <- draws[, c("sd_site__z1", "sd_site__z2"), drop = FALSE]
colnames(part) <- c("sd_site[Intercept]", "sd_site[year]")
reported <- cbind(reported, part)
# From centred covariates to the covariates as given.
reported[, c("b[method[A]]", "b[method[B]]", "b[method[C]]", "b[method[D]]", "b[year]")] <- reported[, c("b[method[A]]", "b[method[B]]", "b[method[C]]", "b[method[D]]", "b[year]")] %*% matrix(c(1.0, 0.0, 0.0, 0.0, -2014.5, 0.0, 1.0, 0.0, 0.0, -2014.5, 0.0, 0.0, 1.0, 0.0, -2014.5, 0.0, 0.0, 0.0, 1.0, -2014.5, 0.0, 0.0, 0.0, 0.0, 1.0), 5)
# From centred varying slopes to the covariates as given.
pairs <- t(matrix(c(1.0, 2.0), 2))
basis <- t(matrix(c(1.0, -2014.5, 0.0, 1.0), 2))
reported[, c("sd_site[Intercept]", "sd_site[year]", "cor_site[Intercept, year]")] <- t(apply(reported[, c("sd_site[Intercept]", "sd_site[year]", "cor_site[Intercept, year]")], 1, function(x) {
  cor <- diag(2)
  cor[pairs] <- cor[pairs[, 2:1, drop = FALSE]] <- x[-(1:2)]
  covariance <- basis %*% (outer(x[1:2], x[1:2]) * cor) %*% t(basis)
  c(sqrt(diag(covariance)), cov2cor(covariance)[pairs])
}))
by_chain <- array(reported, c(nrow(reported) / 4, 4, ncol(reported)), list(NULL, NULL, colnames(reported)))
summary <- posterior::summarise_draws(posterior::as_draws_array(by_chain), "mean", "sd", "mcse_mean",
                                      "mcse_sd", "rhat", "ess_bulk", "ess_tail")
write.csv(summary, "brms_summary.csv", row.names = FALSE, fileEncoding = "UTF-8")

# By row of data.csv. For a tree that is stanirt's unit="node".
pointwise <- log_lik(fit)
criteria <- list(loo = loo::loo(pointwise)$estimates, waic = loo::waic(pointwise)$estimates)
write.csv(data.frame(criterion = names(criteria), deviance = sapply(criteria, `[`, 3, 1),
                     se = sapply(criteria, `[`, 3, 2), p = sapply(criteria, `[`, 2, 1)),
          "brms_criteria.csv", row.names = FALSE)
packages <- c("brms", "rstan", "loo", "posterior")
writeLines(c(R.version.string, paste(packages, sapply(packages, function(p) format(packageVersion(p)))),
             paste("draws", nrow(draws)),
             paste("divergences", sum(subset(nuts_params(fit), Parameter == "divergent__")$Value))),
           "brms_versions.txt")
