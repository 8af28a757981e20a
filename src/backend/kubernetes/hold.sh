#!/bin/bash
# A Pod's first process. It answers rocstack's heartbeats with its id, and ends the Pod when they stop.
trap 'exit 0' TERM
while read -r -t 30; do echo $$; done
