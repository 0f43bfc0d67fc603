-- Set where the rows are an application's own table: its knn._column_signature.
ALTER TYPE knn._staged ADD ATTRIBUTE attached text;

DROP FUNCTION IF EXISTS knn._column_cast;

-- SQL for whether a row can be measured.
ALTER TYPE knn._space ADD ATTRIBUTE measurable text;
