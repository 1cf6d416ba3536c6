import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts standard input to a URL with the JDK's client, as it is by default, and prints the answer. */
class Post {
  public static void main(String[] arguments) throws Exception {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(arguments[0]))
            .header("Authorization", "Bearer sk-test")
            .header("Content-Type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofByteArray(System.in.readAllBytes()))
            .build();
    System.out.write(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofByteArray()).body());
    System.out.flush();
  }
}
