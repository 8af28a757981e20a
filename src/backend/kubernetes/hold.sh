#!/bin/bash
# A Pod's first process. Answers rocstack's heartbeats with its PID, and ends the Pod when they stop.
trap 'exit 0' TERM
while read -r -t 30; do echo $$; done
