-- Text features. Their embeddings are in a table for each dataset, which sql/6_datasets/43_embedding_tables.sql makes.

-- How far a dataset's rows are known to be embedded.
CREATE TABLE knn._embedded (
    dataset uuid PRIMARY KEY REFERENCES knn._datasets ON DELETE CASCADE,
    features text[] NOT NULL,  -- the text features at that time
    mark text NOT NULL         -- a knn._log_mark
);
ALTER TABLE knn._embedded ENABLE ROW LEVEL SECURITY;
CREATE POLICY owners ON knn._embedded USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
GRANT SELECT, INSERT, UPDATE, DELETE ON knn._embedded TO PUBLIC;

CREATE FUNCTION knn._drop_embeddings() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER drop_embeddings AFTER DELETE ON knn._datasets FOR EACH ROW EXECUTE FUNCTION knn._drop_embeddings();
