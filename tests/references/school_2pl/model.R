# Written by stanirt 0.1.0 for "0 + item + (1 | school) + (1 | person)"
# Run `Rscript model.R` in this folder, then stanirt.crosscheck(fit, "brms_summary.csv").
library(brms)

data <- read.csv("data.csv")
labels <- c("0", "1", "2", "3", "4", "5", "6", "7", "8")
data$school <- factor(data$school, seq_along(labels), labels)
labels <- c("0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "14", "15", "16", "17", "18", "19", "20", "21", "22", "23", "24", "25", "26", "27", "28", "29", "30", "31", "32", "33", "34", "35", "36", "37", "38", "39", "40", "41", "42", "43", "44", "45", "46", "47", "48", "49", "50", "51", "52", "53", "54", "55", "56", "57", "58", "59", "60", "61", "62", "63", "64", "65", "66", "67", "68", "69", "70", "71")
data$person <- factor(data$person, seq_along(labels), labels)

formula <- bf(
  response ~ base + exp(logslope) * effect,
  base ~ 0 + x1 + x2 + x3 + x4 + x5 + x6,
  effect ~ 0 + (0 + z1 | school) + (0 + z2 | person),
  logslope ~ 0 + x7 + x8 + x9 + x10 + x11,
  nl = TRUE, family = brmsfamily("bernoulli")
)
priors <- c(
  set_prior("target += normal_lpdf(mean(b_base[1:6]) | 0, 5)", check = FALSE),
  set_prior("target += normal_lpdf(b_base[1:6] - mean(b_base[1:6]) | 0, 3)", check = FALSE),
  set_prior("student_t(3, 0, 2.5)", class = "sd", group = "school", coef = "z1", nlpar = "effect"),
  set_prior("student_t(3, 0, 2.5)", class = "sd", group = "person", coef = "z2", nlpar = "effect"),
  set_prior("normal(0, slope_sd)", class = "b", nlpar = "logslope"),
  set_prior("target += gamma_lpdf(slope_sd | 12, 40)", check = FALSE)
)
stanvars <- stanvar(scode = "real<lower=0> slope_sd;", block = "parameters")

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
part <- draws[, c("b_base_x1", "b_base_x2", "b_base_x3", "b_base_x4", "b_base_x5", "b_base_x6"), drop = FALSE]
colnames(part) <- c("b[item[Q0]]", "b[item[Q1]]", "b[item[Q2]]", "b[item[Q3]]", "b[item[Q4]]", "b[item[Q5]]")
reported <- cbind(reported, part)
part <- draws[, c("sd_school__effect_z1"), drop = FALSE]
colnames(part) <- c("sd_school[Intercept]")
reported <- cbind(reported, part)
part <- draws[, c("slope_sd"), drop = FALSE]
colnames(part) <- c("sd_discrimination")
reported <- cbind(reported, part)
part <- exp(draws[, c("b_logslope_x7", "b_logslope_x8", "b_logslope_x9", "b_logslope_x10", "b_logslope_x11"), drop = FALSE] %*% matrix(c(0.408248290463863, 0.816496580927726, 0.0, 0.0, 0.0, 0.408248290463863, -0.408248290463863, 0.7071067811865476, 0.0, 0.0, 0.408248290463863, -0.408248290463863, -0.7071067811865476, 0.0, 0.0, -0.408248290463863, 0.0, 0.0, 0.816496580927726, 0.0, -0.408248290463863, 0.0, 0.0, -0.408248290463863, 0.7071067811865476, -0.408248290463863, 0.0, 0.0, -0.408248290463863, -0.7071067811865476), 5)) * draws[, c("sd_person__effect_z2", "sd_person__effect_z2", "sd_person__effect_z2", "sd_person__effect_z2", "sd_person__effect_z2", "sd_person__effect_z2")]
colnames(part) <- c("discrimination[item[Q0]:node[node1]]", "discrimination[item[Q1]:node[node1]]", "discrimination[item[Q2]:node[node1]]", "discrimination[item[Q3]:node[node1]]", "discrimination[item[Q4]:node[node1]]", "discrimination[item[Q5]:node[node1]]")
reported <- cbind(reported, part)
reported[, c("sd_school[Intercept]")] <- reported[, c("sd_school[Intercept]")] / draws[, c("sd_person__effect_z2")]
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
