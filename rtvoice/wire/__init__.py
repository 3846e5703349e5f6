"""What clients see: protobuf frames, RTVI messages and transports. Nothing here knows about models."""
