# Twenty students out of 10, under complete and partial pooling. Run with Rscript in this folder.
library(rjags)
y <- c(1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8)
run <- function(name, code, variables) {
  seeds <- lapply(1:4, function(k) list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = k))
  model <- jags.model(textConnection(code), list(y = y), seeds, n.chains = 4, n.adapt = 5000)
  draws <- coda.samples(model, variables, 100000, thin = 10)
  write.csv(summary(draws)$statistics, paste0(name, ".csv"))
}
run("complete", "model {
  for (i in 1:20) { y[i] ~ dbin(q, 10) }
  q ~ dunif(0, 1)
}", "q")
run("partial", "model {
  for (i in 1:20) {
    y[i] ~ dbin(q[i], 10)
    logit(q[i]) <- beta + gamma[i]
    gamma[i] ~ dnorm(0, tau)
  }
  beta ~ dnorm(0, 1e-4)
  tau ~ dgamma(0.1, 0.1)
  sigma <- 1 / sqrt(tau)
}", c("beta", "tau", "sigma", "q"))
writeLines(c(R.version.string, paste("JAGS", jags.version()), paste("rjags", packageVersion("rjags")),
             paste("coda", packageVersion("coda"))), "versions.txt")
