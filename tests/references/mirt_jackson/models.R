# Six models of the items E1 to E10, for the first 2,000 persons of Jackson (2012). Run it in this
# directory, with STANIRT_DATA set. "equal" is one slope per trait, and "free" one per item.
#
# mirt estimates the graded and style models. Its EM is slow in three dimensions, so the estimates
# of the trees are from tree_optimiser.R, and mirt only evaluates its log likelihood at them.
library(mirt)
source("../mirt_output.R")
source("tree_optimiser.R")

data <- read.csv(file.path(Sys.getenv("STANIRT_DATA"), "jackson.csv"))
responses <- as.matrix(data[1:2000, paste0("E", 1:10)])

# The partial credit model with an extreme response style.
fit_styles <- function(constraints = "") {
  model <- paste("content = 1-10\nextreme = 1-10\nCOV = content*extreme", constraints, sep = "\n")
  scoring_weights <- rep(list(cbind(0:4, c(1, 0, 0, 0, 1))), 10)
  mirt(responses, model, "gpcm", gpcm_mats = scoring_weights, quadpts = 49, TOL = 1e-4,
       verbose = FALSE)
}

# The outcome of each node for the categories 1 to 5.
NODE_OUTCOMES <- list(
  midpoint = c(0, 0, 1, 0, 0),
  direction = c(0, 0, NA, 1, 1),
  extreme = c(1, 0, NA, 0, 1),
  extreme_low = c(1, 0, NA, NA, NA),
  extreme_high = c(NA, NA, NA, 0, 1)
)

# `node_slopes` is nodes by traits, and has the signed index of each set of slopes, or 0.
fit_tree <- function(node_slopes, is_free) {
  nodes <- rep(rownames(node_slopes), each = 10)
  pseudo_items <- sapply(seq_along(nodes), function(column) {
    NODE_OUTCOMES[[nodes[column]]][responses[, (column - 1) %% 10 + 1]]
  })
  colnames(pseudo_items) <- paste(colnames(responses), nodes, sep = ".")
  slope_index <- node_slopes[nodes, ]
  if (is_free) slope_index <- sign(slope_index) * (10 * (abs(slope_index) - 1) + 1:10)
  maximum <- maximise_likelihood(pseudo_items, slope_index)

  values <- mirt(pseudo_items, 3, "2PL", pars = "values")
  for (trait in 1:3) values$value[values$name == paste0("a", trait)] <- maximum$slopes[, trait]
  values$value[values$name == "d"] <- maximum$intercepts
  is_correlation <- values$name %in% c("COV_21", "COV_31", "COV_32")
  values$value[is_correlation] <- maximum$correlation[lower.tri(diag(3))]
  # Flag one of each set of equal slopes as estimated, so that mirt counts the parameters.
  for (trait in 1:3) {
    indices <- abs(slope_index[, trait])
    values$est[values$name == paste0("a", trait)] <- indices != 0 & !duplicated(indices)
  }
  values$est[is_correlation] <- TRUE
  model <- sprintf("midpoint = 1-%1$d\ndirection = 1-%1$d\nextreme = 1-%1$d", length(nodes))
  # With TOL = NaN, mirt keeps the initial values.
  fit <- mirt(pseudo_items, model, "2PL", pars = values, quadpts = 41, TOL = NaN, verbose = FALSE,
              technical = list(MAXQUAD = 41^3))
  stopifnot(abs(extract.mirt(fit, "logLik") - maximum$log_likelihood) < 0.2)
  fit
}

PLAIN_SLOPES <- rbind(midpoint = c(1, 0, 0), direction = c(0, 2, 0), extreme = c(0, 0, 3))
CONTENT_SLOPES <- rbind(PLAIN_SLOPES[1:2, ], extreme_low = c(0, -4, 3), extreme_high = c(0, 4, 3))
fits <- list(
  graded_free = mirt(responses, 1, "graded", TOL = 1e-5, verbose = FALSE),
  tree_free = fit_tree(PLAIN_SLOPES, is_free = TRUE),
  content_equal = fit_tree(CONTENT_SLOPES, is_free = FALSE),
  content_free = fit_tree(CONTENT_SLOPES, is_free = TRUE),
  styles_equal = fit_styles("CONSTRAIN = (1-10, a1), (1-10, a2)"),
  styles_free = fit_styles()
)
write_estimates(fits)
write_likelihoods(fits)
