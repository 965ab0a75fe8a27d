-- Tables for pgvector-sink.properties. Give `vector` the length of your vectors to index it.
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE src_vectors (
    key text PRIMARY KEY,
    id text NOT NULL UNIQUE,
    role text NOT NULL,
    vector vector NOT NULL,
    ts double precision NOT NULL
);
CREATE TABLE dst_vectors (LIKE src_vectors INCLUDING ALL);
-- For the setting `publish_seen`.
ALTER TABLE src_vectors ADD seen text[];
-- For anonymous visitors.
CREATE INDEX src_latest ON src_vectors (ts);
-- For similar items. 32 is a quarter of the setting `dim`.
CREATE INDEX dst_similarity ON dst_vectors
    USING hnsw ((subvector(vector, 1, 32)::vector(32)) vector_cosine_ops);
