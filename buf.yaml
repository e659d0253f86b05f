# For .ci/check_protos.sh. docs/compatibility.md says what it guards.
version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD]
      except:
        # Enums are nested, so that a state reads ACCEPTED in JSON and Job.ACCEPTED in code.
        - ENUM_VALUE_PREFIX
        # WorkManager has its name from CommonJ, and WorkerChannel is named for what it is.
        - SERVICE_SUFFIX
      ignore_only:
        # As in Google's AIPs 131 and 136, a method on one job, worker, queue or resource answers with it.
        RPC_REQUEST_RESPONSE_UNIQUE:
          - proto/drover/v1/work_manager.proto
        # The same; and the messages on a two-way stream are named for their senders.
        RPC_RESPONSE_STANDARD_NAME:
          - proto/drover/v1/work_manager.proto
          - proto/drover/v1/worker_channel.proto
        RPC_REQUEST_STANDARD_NAME:
          - proto/drover/v1/worker_channel.proto
    breaking:
      use: [FILE]

  # What a store keeps. Nobody generates code from it, so it is not linted.
  - path: server
    includes: [server/model, server/feeds]
    breaking:
      # WIRE would let two fields of one type trade numbers.
      use: [FILE]
