# A joint model of one marker and two causes. Usage: Rscript FILE visits.csv constant|spline ITERATIONS
suppressMessages(library(JMbayes2))
arguments <- commandArgs(TRUE)
visits <- read.csv(arguments[1])
visits$age <- (visits$age - 50) / 10  # it mixes better so
people <- visits[!duplicated(visits$id), ]
people$status <- factor(people$status, 0:2, c("alive", "transplant", "dead"))
causes <- crisk_setup(people, statusVar = "status", censLevel = "alive", nameStrata = "CR")
events <- coxph(Surv(exit, status2) ~ (age + trt):strata(CR), data = causes)
marker <- lme(y ~ years, random = ~ years | id, data = visits, control = lmeControl(opt = "optim"))
form <- ~ value(y):CR
if (arguments[2] == "spline") form <- ~ value(y):CR + value(y):CR:splines::ns(years, knots = c(3, 6), Boundary.knots = c(0, 14.5))
n <- as.integer(arguments[3])
fit <- jm(events, marker, time_var = "years", functional_forms = form, n_chains = 4L, cores = 2L,
          n_iter = n, n_burnin = n %/% 7L, parallel = "multicore")
ess <- function(chains) apply(simplify2array(lapply(chains, as.matrix)), 2, posterior::ess_bulk)
cat(sprintf('{"ess": %f}\n', min(unlist(lapply(fit$mcmc[c("alphas", "gammas", "betas1", "sigmas", "D")], ess)))))
