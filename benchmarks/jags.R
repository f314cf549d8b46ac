# Fit a model to data.csv in two processes, write draws.csv, and print the elapsed seconds,
# excluding compilation.
# Usage: Rscript jags.R binomial|gaussian CHAINS WARMUP DRAWS SEED
suppressMessages(library(rjags))
arguments <- commandArgs(TRUE)
model_kind <- arguments[1]
chain_count <- as.integer(arguments[2])
warmup_count <- as.integer(arguments[3])
draw_count <- as.integer(arguments[4])
seed <- as.integer(arguments[5])
observations <- read.csv("data.csv")

if (model_kind == "binomial") {
  model_code <- "model {
    for (i in 1:length(score)) {
      score[i] ~ dbin(ilogit(b + effect[i]), 10)
      effect[i] ~ dnorm(0, precision)
    }
    b ~ dnorm(0, 1e-4)
    precision ~ dgamma(0.1, 0.1)
    sd <- 1 / sqrt(precision)
  }"
  jags_data <- observations["score"]
} else {
  load.module("glm", quiet = TRUE)
  model_code <- "model {
    for (i in 1:length(Y)) {
      Y[i] ~ dnorm(b[1] + g[GID[i], 1] + k[KID[i], 1] + (b[2] + g[GID[i], 2] + k[KID[i], 2]) * X[i], sd[5]^-2)
    }
    for (j in 1:2) {
      b[j] ~ dnorm(0, 1e-4)
      for (i in 1:max(GID)) { g[i, j] ~ dnorm(0, sd[j]^-2) }
      for (i in 1:max(KID)) { k[i, j] ~ dnorm(0, sd[2 + j]^-2) }
    }
    for (j in 1:5) { sd[j] ~ dnorm(0, 1e-4) T(0, ) }
  }"
  jags_data <- observations
}

compile_model <- function(chain) {
  rng_state <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = 100 * seed + chain)
  jags.model(textConnection(model_code), jags_data, rng_state, n.adapt = 0, quiet = TRUE)
}

sample_chain <- function(model) {
  adapt(model, warmup_count, end.adaptation = TRUE, progress.bar = "none")
  coda.samples(model, c("b", "sd"), draw_count, progress.bar = "none")[[1]]
}

models <- lapply(seq_len(chain_count), compile_model)
timing <- system.time(chains <- parallel::mclapply(models, sample_chain, mc.cores = 2))
write.csv(do.call(rbind, chains), "draws.csv", row.names = FALSE)
cat(timing[["elapsed"]], "\n")
