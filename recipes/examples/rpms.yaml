# RPMs, pinned by `dnf download`, and installed with no network.
#
#   rocstack build rpms.yaml --set repository=https://example.org/rpms --set packages=NAME
schema: 1
params:
  # A base that has dnf, with its download command.
  image: almalinux:9
  repository:
  packages:
base:
  image: ${{ image }}
layers:
  vendor:
    sources:
      rpms:
        fetch: dnf download --resolve --repofrompath=vendor,${{ repository }} ${{ packages }}
    run: |
      rpm --upgrade ./*.rpm
      # SQLite's scratch files differ each time.
      rm -f "$(rpm --eval '%_dbpath')"/rpmdb.sqlite-{shm,wal}
