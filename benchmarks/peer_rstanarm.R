# One Poisson GLM for each transition, on rows split at the cuts. Usage: Rscript FILE rows.csv
suppressMessages(library(rstanarm))
rows <- read.csv(commandArgs(TRUE)[1])
factors <- sprintf("factor(%s)", grep("^piece", names(rows), value = TRUE))
model <- reformulate(c(factors, grep("^x", names(rows), value = TRUE), "offset(log(exposure))"), "event")
least <- Inf
for (own in split(rows, rows$transition)) {
  fit <- suppressWarnings(stan_glm(model, poisson(), own, chains = 4, cores = 2, iter = 1000, seed = 1, refresh = 0))
  least <- min(least, apply(as.array(fit), 3, posterior::ess_bulk))
}
cat(sprintf('{"ess": %f}\n', least))
