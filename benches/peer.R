# Times the job that harness.py left in a folder, and writes report.json beside it.
folder <- commandArgs(TRUE)[1]
if (!requireNamespace("jsonlite", quietly = TRUE)) quit()
job <- jsonlite::read_json(file.path(folder, "job.json"), simplifyVector = TRUE)
for (package in job$packages)
  if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) quit()
invisible(Sys.setlocale("LC_COLLATE", "C"))
pdf(NULL)

inputs <- new.env()
for (name in names(job$arrays)) {
  shape <- job$arrays[[name]]
  values <- readBin(file.path(folder, name), "double", prod(shape))
  inputs[[name]] <- if (length(shape) > 1) array(values, shape) else values
}
for (name in names(job$factors)) inputs[[name]] <- factor(job$factors[[name]])
for (name in names(job$texts)) inputs[[name]] <- job$texts[[name]]
eval(parse(text = job$setup), inputs)

code <- parse(text = job$code)
seconds <- c()
while (length(seconds) < 7 && sum(seconds) < 1) {
  start <- Sys.time()
  answer <- suppressWarnings(suppressMessages(eval(code, new.env(parent = inputs))))
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status")
peak <- as.numeric(gsub("\\D", "", grep("^VmHWM", status, value = TRUE))) / 1000
jsonlite::write_json(
  list(seconds = median(seconds), megabytes = peak[1], answer = as.numeric(answer)),
  file.path(folder, "report.json"), auto_unbox = TRUE, digits = NA, na = "null")
