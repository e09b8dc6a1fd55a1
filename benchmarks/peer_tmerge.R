# Merges and checks covariate rows with survival. Usage: Rscript peer_tmerge.R subjects.csv visits.csv
# Prints the seconds taken, and the intervals, events and integral of x in the result.
library(survival)
files <- commandArgs(trailingOnly = TRUE)
subjects <- read.csv(files[1])
visits <- read.csv(files[2])

merge_and_check <- function(subjects, visits) {
  rows <- tmerge(subjects[c("id", "age")], subjects, id = id, death = event(end, dead))
  rows <- tmerge(rows, subjects[subjects$ill == 1, ], id = id, sick = event(ill_at))
  rows <- tmerge(rows, visits, id = id, x = tdc(time, x))
  rows$state <- factor(rows$sick + 2 * rows$death, 0:2, c("none", "ill", "dead"))
  check <- survcheck(Surv(tstart, tstop, state) ~ 1, rows, id = id)
  stopifnot(all(check$flag == 0))
  rows
}

invisible(merge_and_check(subjects[subjects$id < 100, ], visits[visits$id < 100, ]))
seconds <- system.time(rows <- merge_and_check(subjects, visits))[["elapsed"]]
integral <- sum(rows$x * (rows$tstop - rows$tstart))
cat(sprintf("%.17g", c(seconds, nrow(rows), sum(rows$state != "none"), integral)), "\n")
